/* What a released key leaves behind on the real tcp. */
#include "memory/key.h"
#include "support/process.h"
#include "support/window.h"

#include <sys/mman.h>
#include <sys/resource.h>

#define REVOCABLE (BOTH | FABCTX_MEM_UNCACHED)
#define HUGE_LEN (1024 * MIB)

static void on_tcp(struct fabctx_ep_opts *opts)
{
    opts->provider = "tcp";
}

/* The address space that a release keeps. */
static size_t kept_by_release(struct rank *rank, void *memory, bool exports)
{
    struct fabctx_mem *mem;
    char key[FABCTX_KEY_MAX];
    size_t len = sizeof(key);
    CHECK_OK(fabctx_mem_register(fabctx_ep_domain(rank->ep), memory, HUGE_LEN, REVOCABLE, &mem));
    if (exports)
        CHECK_OK(fabctx_mem_export(mem, key, &len));
    size_t before = process_memory("VmSize:");
    fabctx_mem_release(mem);
    size_t after = process_memory("VmSize:");
    return after > before ? after - before : 0;
}

static void *reserve(void)
{
    void *memory = mmap(NULL, HUGE_LEN, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

JOB_TEST(tombstones, only_an_exported_key_keeps_address_space_and_little, .ranks = 1,
         .features = FABCTX_RMA, .configure = on_tcp)
{
    void *memory = reserve();
    CHECK(kept_by_release(rank, memory, false) < 8 * MIB);
    CHECK(kept_by_release(rank, memory, true) < 72 * MIB);
    CHECK(kept_by_release(rank, memory, true) < 8 * MIB);
}

JOB_TEST(tombstones, a_limit_on_address_space_shrinks_the_scratch, .ranks = 1,
         .features = FABCTX_RMA, .configure = on_tcp)
{
    void *memory = reserve();
    process_limit(RLIMIT_AS, "VmSize:", HUGE_LEN);
    size_t share = (process_memory("VmSize:") + HUGE_LEN) / 256;
    CHECK(kept_by_release(rank, memory, true) < share + 8 * MIB);
}

/* Drops all that release 1.0.0 does not read. */
static size_t as_first_release_sees(const struct window *window, uint8_t out[FABCTX_KEY_MAX])
{
    struct fcx_key key;
    CHECK_OK(fcx_key_decode(window->key, window->key_len, &key));
    key.access = BOTH;
    key.native_len = 4 * sizeof(uint64_t);
    return fcx_key_encode(&key, out);
}

JOB_TEST(tombstones, a_peer_that_reads_no_guard_never_gets_the_scratch, .ranks = 1,
         .features = FABCTX_RMA, .configure = on_tcp)
{
    struct window window = open_window(rank, 8, REVOCABLE);
    struct fabctx_remote *remote;
    uint8_t key[FABCTX_KEY_MAX], byte = 0;
    window.memory[0] = 7;
    CHECK_OK(fabctx_remote_import(rank->ep, 0, key, as_first_release_sees(&window, key), &remote));
    CHECK(access_now(rank, ACCESS_GET, remote, &byte, 1) == 0 && byte == 7);
    fabctx_mem_release(window.mem);
    window.mem = NULL;
    CHECK(access_now(rank, ACCESS_GET, remote, &byte, 1) != 0);
    fabctx_remote_release(remote);
    close_window(rank, &window);
}
