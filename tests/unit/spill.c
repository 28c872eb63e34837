/* The area that takes what does not fit in a receive. */
#include "ofi/spill_area.h"

#include <criterion/criterion.h>

#include <sys/mman.h>

Test(spill, it_is_not_locked_in_a_process_that_locks_its_memory, .timeout = 60)
{
    /* On fault only, so that a failure does not fill the machine. */
    if (mlockall(MCL_FUTURE | MCL_ONFAULT) != 0)
        cr_skip_test("this process may lock no memory");
    struct iovec area;
    cr_assert_eq(fcx_spill_acquire(&area), 0);
    /* Locked pages cannot be discarded. */
    int discarded = madvise(area.iov_base, area.iov_len, MADV_DONTNEED);
    munlockall();
    cr_assert(area.iov_len >= 16 << 20 && discarded == 0);
}
