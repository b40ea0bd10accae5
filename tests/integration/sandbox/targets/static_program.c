/* Changes files with no dynamic loader, so that no preloaded library can help, and prints what it sees. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    int file = syscall(SYS_openat, AT_FDCWD, "static/overwritten", O_WRONLY | O_TRUNC, 0);
    printf("write %zd\n", write(file, "raw", 3));
    printf("unlink %ld\n", syscall(SYS_unlinkat, AT_FDCWD, "static/deleted", 0));
    printf("rename %d\n", rename("static/renamed", "static/new name"));
    printf("chmod %d\n", fchmod(open("static/kept", O_RDONLY), 0400));
    printf("times %d\n", utimensat(AT_FDCWD, "static/kept", NULL, 0));
    printf("mkdir %d\n", mkdir("static/folder", 0755));
    char text[16] = "";
    printf("read %zd", read(open("static/overwritten", O_RDONLY), text, sizeof text - 1));
    printf(" %s\n", text);
    struct dirent **entries;
    int count = scandir("static", &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) printf("%s %d\n", entries[i]->d_name, entries[i]->d_type);
    return 0;
}
