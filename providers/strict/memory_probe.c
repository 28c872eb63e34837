#include "memory_probe.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

bool is_mapped(const void *address, size_t length)
{
    uintptr_t into_page = (uintptr_t)address % (uintptr_t)getpagesize();

    return (uintptr_t)address + length >= length &&
           (msync((char *)address - into_page, length + into_page, MS_ASYNC) == 0 ||
            errno != ENOMEM);
}

bool is_readable(const void *address, size_t length)
{
    char *start = (char *)address, ends[2];

    if (length == 0)
        return true;
    if (!is_mapped(address, length))
        return false;
    struct iovec to = {ends, sizeof ends}, from[] = {{start, 1}, {start + length - 1, 1}};
    ssize_t copied = process_vm_readv(getpid(), &to, 1, from, 2, 0);
    return copied == sizeof ends || (copied < 0 && errno != EFAULT);
}

/* Has the kernel add 0 to a word, atomically: the cheapest write that changes nothing, and one that
 * sandboxes allow. */
static bool is_word_writable(uintptr_t address)
{
    uint32_t unwatched = 0;

    return syscall(SYS_futex, &unwatched, FUTEX_WAKE_OP_PRIVATE, 0, NULL,
                   address - address % sizeof unwatched,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0 ||
           errno != EFAULT;
}

bool is_writable(const void *address, size_t length)
{
    uintptr_t first = (uintptr_t)address, last = first + length - 1;
    uintptr_t page = (uintptr_t)getpagesize();

    return is_word_writable(first) && (first / page == last / page || is_word_writable(last));
}
