// Loaded with LD_PRELOAD, it adds 2 ms to each sync that goes through the C library, as a cloud volume would.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static const useconds_t DELAY = 2000;

int fsync(int file) {
    usleep(DELAY);
    return (int)syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    usleep(DELAY);
    return (int)syscall(SYS_fdatasync, file);
}

int msync(void *start, size_t length, int flags) {
    if (flags & MS_SYNC) {
        usleep(DELAY);
    }
    return (int)syscall(SYS_msync, start, length, flags);
}
