/* Leaves registrations of GPU memory to an exit handler, to a destructor, or to nobody. Both run
 * after the driver's own handler. */
#include "gpu/gpu.h"
#include "support/registration.h"

#include <string.h>
#include <unistd.h>

static struct fabctx_ep *ep;
static struct fabctx_mem *held;
static struct gpu_buffer buffer;
static bool by_destructor;

/* One scenario leaves its endpoint open at exit on purpose, which is no leak to report. */
int __lsan_is_turned_off(void);
__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
    return ep != NULL;
}

static void tear_down(void)
{
    struct fabctx_mem *late;
    /* Either result is right, as long as there is one. */
    if (fabctx_mem_register(fabctx_ep_domain(ep), buffer.addr, 8, 0, &late) == 0)
        fabctx_mem_release(late);
    must_succeed(fabctx_ep_close(ep, 0));
    fabctx_mem_release(held);
    ep = NULL;
}

__attribute__((destructor)) static void destruct(void)
{
    if (by_destructor)
        tear_down();
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    alarm(30);
    if (strcmp(argv[1], "atexit") == 0)
        atexit(tear_down);
    by_destructor = strcmp(argv[1], "destructor") == 0;

    struct fabctx_ep_opts opts = {.size = sizeof(opts), .features = FABCTX_DEVICE};
    must_succeed(fabctx_ep_open(&opts, &ep));
    buffer = gpu_alloc(GPU_PLAIN, 4096);
    held = must_register(fabctx_ep_domain(ep), buffer.addr, buffer.len, 0);
    touch(fabctx_ep_domain(ep), gpu_alloc(GPU_PLAIN, 4096).addr, 4096, 0);
    return counters_of(fabctx_ep_domain(ep)).idle_entries != 1;
}
