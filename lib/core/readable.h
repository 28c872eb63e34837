/* Telling host memory from an address that would fault. It holds no state. */
#ifndef FCX_READABLE_H
#define FCX_READABLE_H

#include <errno.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Makes system calls. Where a sandbox refuses them, every address passes. */
static inline bool fcx_cpu_can_read(const void *addr)
{
    char byte;
    struct iovec to = {&byte, 1}, from = {(void *)addr, 1};
    /* Not the wrapper: sanitizers would count it as a read of the caller's memory. */
    return syscall(SYS_process_vm_readv, (long)getpid(), &to, 1L, &from, 1L, 0L) == 1 ||
           errno != EFAULT;
}

#endif
