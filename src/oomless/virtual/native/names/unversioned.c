// libcuda.so and libnvidia-ml.so hold nothing. Each depends on the stand-in of the same name, so that a program that
// opens or links the unversioned name finds that and not a real driver.
typedef int Nothing;
