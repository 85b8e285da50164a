/* Preloaded, this gives the machine the device node of NVIDIA's driver, as a container has it. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
int lstat(const char *path, struct stat *about)
{
    const char *real = strcmp(path, "/dev/nvidiactl") == 0 ? "/dev/null" : path;
    return fstatat(AT_FDCWD, real, about, AT_SYMLINK_NOFOLLOW);
}
