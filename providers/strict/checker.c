#include "checker.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct shared_state *shared;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local unsigned lock_depth;

/* The depth is counted here, because a recursive pthread mutex cannot be unlocked after a fork. */
void checker_lock(void)
{
    if (lock_depth++ == 0)
        pthread_mutex_lock(&lock);
}

void checker_unlock(void)
{
    if (--lock_depth == 0)
        pthread_mutex_unlock(&lock);
}

static void attach(void)
{
    const char *path = getenv(SHARED_VARIABLE);
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    struct stat status;

    shared = MAP_FAILED;
    if (file >= 0 && fstat(file, &status) == 0 && status.st_size == sizeof *shared)
        shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED || shared->magic != SHARED_MAGIC) {
        /* Going on would lose reports, and a faulty program would seem to pass. */
        dprintf(STDERR_FILENO,
                "fabctx-strict: process %d cannot reach its supervisor through %s. Start it under "
                "a fabctx-strict of its own.\n",
                getpid(), path ? path : SHARED_VARIABLE);
        _exit(EXIT_CHECKER_FAILED);
    }
    close(file);
    if (shared->options.suppressed_checks)
        call_site_capture_deep();
    pthread_atfork(checker_lock, checker_unlock, checker_unlock);
}

void checker_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, attach);
}

/* The finaliser of SplitMix64. */
uint64_t hash64(uint64_t value)
{
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}
