"""Its main thread spins in native code without the GIL, as in a wait for a GPU, while another keeps making frames."""

import ctypes
import threading


def descend(depth):
    return eval(compile("descend(depth - 1)", "<made>", "eval"), globals(), {"depth": depth}) if depth else 0


def churn():
    print("ready", flush=True)
    while True:
        descend(40)


libc, lock = ctypes.CDLL(None), ctypes.c_int()
libc.pthread_spin_init(ctypes.byref(lock), 0)
libc.pthread_spin_lock(ctypes.byref(lock))
threading.Thread(target=churn).start()
libc.pthread_spin_lock(ctypes.byref(lock))  # spins
