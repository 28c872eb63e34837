/* The back end's entry, its capabilities, and its fabrics with their registrations. */
#include "backend/backend.h"

#include <fabctx/mem.h>

#include <stdlib.h>
#include <string.h>

struct sim_provider sim_provider;

static struct fcx_link fabrics = {&fabrics, &fabrics};
static uint64_t last_key;

void sim_provider_draw(uint64_t features)
{
    struct sim_provider *provider = &sim_provider;
    bool device = features & FABCTX_DEVICE;
    bool *const even_odds[] = {
        &provider->has_fd,          &provider->tries_inject,  &provider->check_before_connect,
        &provider->has_peer_failed, &provider->has_peek,      &provider->has_inline_calls,
        &provider->spills,          &provider->checks_keys,   &provider->offloads,
        &provider->silent,          &provider->device_memory, &provider->completes_in_order,
        &provider->full_batches,    &provider->has_ports,     &provider->has_disconnect,
        &provider->injects_untagged};
    *provider = (struct sim_provider){0};
    for (size_t i = 0; i < FCX_COUNT(even_odds); i++)
        *even_odds[i] = sim_one_in(2);
    provider->local_mr = sim_one_in(4);
    provider->no_wildcards = sim_one_in(6);
    provider->lingers = sim_one_in(4);
    provider->truncation_copies_nothing = !provider->spills && sim_one_in(4);
    provider->tag_bits = SIM_PICK(
        64, 64, 64, 60, (features & (FABCTX_SOURCE | FABCTX_MATCH)) == FABCTX_SOURCE ? 58 : 32);
    provider->lost_tag_bits = provider->tag_bits == 64 ? SIM_PICK(0, 0, 0, 4) : 0;
    provider->max_inject = provider->lingers ? 0 : SIM_PICK(0, 8, 64, 1024);
    provider->max_done = provider->lingers ? 0 : SIM_PICK(0, 64, 1024);
    provider->injects_untagged &= !provider->lingers;
    provider->max_eager = SIM_PICK(1024, 4096, 16384);
    provider->max_iov = SIM_PICK(1, 2, FCX_IOV_MAX);
    provider->max_last_piece_offset = SIM_PICK(0, 0, 64);
    provider->max_receives = SIM_PICK(0, 0, 2, 8);
    provider->max_sends = SIM_PICK(0, 0, 0, 4);
    provider->latency = SIM_PICK(0, 10 * FCX_US, 100 * FCX_US, FCX_MS);
    provider->connect_time = SIM_PICK(0, 0, FCX_MS, 20 * FCX_MS);
    /* The chunks of a single dead peer could rightly use up so little room. */
    provider->silent &= !(device && provider->max_receives);
    if (features & FABCTX_MATCH) {
        provider->injects_with_word = provider->injects_untagged && sim_one_in(2);
        provider->max_packed = SIM_PICK(0, 0, 18000);
        provider->best_pack = SIM_PICK(0, 0, 1000, 4096);
    }
    provider->device_memory &= device;
    provider->has_inline_calls &= !provider->local_mr;
}

static struct fabric *enter(struct fcx_fabric *base)
{
    struct fabric *fabric = (struct fabric *)base;
    SIM_CHECK(fabric->process == sim_self->process, "the fabric is another process's");
    return fabric;
}

struct region *region_find(const struct fabric *fabric, uint64_t key)
{
    FCX_FOR_EACH (link, &fabric->regions)
        if (fabctx_container_of(link, struct region, link)->key == key)
            return fabctx_container_of(link, struct region, link);
    return NULL;
}

static int mem_register(struct fcx_fabric *base, const struct fcx_region *range, struct fcx_mr **mr)
{
    struct fabric *fabric = enter(base);
    SIM_CHECK(range->len, "an empty range is registered");
    SIM_CHECK(range->on_device == sim_gpu_owns(range->addr), "`on_device` is wrong for a range");
    SIM_CHECK(!range->on_device || base->device_memory, "the provider takes no GPU memory");
    if (sim_inject(sim.faults.setup_error)) {
        SIM_REACHED("fault: a registration is refused");
        return fabric->services->fail(sim_one_in(2) ? -EIO : -ENOMEM, "scripted: no registration");
    }
    struct region *region = sim_new(sizeof(*region));
    region->range = *range;
    region->key = ++last_key;
    region->mr.desc = region;
    region->mr.region_id = sim_provider.checks_keys && range->revocable ? region->key : 0;
    fcx_list_append(&fabric->regions, &region->link);
    *mr = &region->mr;
    return 0;
}

static void mem_deregister(struct fcx_fabric *base, struct fcx_mr *mr)
{
    struct region *region = (struct region *)mr;
    enter(base);
    SIM_CHECK(!region->works, "a registration ends while an operation uses it");
    fcx_list_remove(&region->link);
    free(region);
}

static int key_export(struct fcx_fabric *base, const struct fcx_mr *mr, void *key)
{
    const struct region *region = (const struct region *)mr;
    struct fabric *fabric = enter(base);
    SIM_CHECK(region->range.access, "a key is made for memory that no peer may reach");
    if (sim_inject(sim.faults.setup_error))
        return fabric->services->fail(-EIO, "scripted: no key");
    memcpy(key, &region->key, sizeof(region->key));
    return sizeof(region->key);
}

static void free_fabric(struct fabric *fabric)
{
    FCX_FOR_EACH (link, &fabric->regions)
        free(fabctx_container_of(link, struct region, link));
    fcx_list_remove(&fabric->link);
    free(fabric);
}

static void close_fabric(struct fcx_fabric *base)
{
    struct fabric *fabric = enter(base);
    SIM_CHECK(!fabric->process->port, "a fabric is closed before its transport");
    SIM_CHECK(fcx_list_empty(&fabric->regions), "leak: a registration outlasts its fabric");
    free_fabric(fabric);
}

static int open_fabric(const struct fcx_services *services, const struct fcx_fabric_config *config,
                       struct fcx_fabric **opened)
{
    static const struct fcx_fabric_ops ops = {.open = port_open,
                                              .mem_register = mem_register,
                                              .mem_deregister = mem_deregister,
                                              .key_export = key_export,
                                              .close = close_fabric};
    (void)config;
    if (sim_inject(sim.faults.setup_error))
        return services->fail(-EIO, "scripted: no fabric");
    struct fabric *fabric = sim_new(sizeof(*fabric));
    fabric->base = (struct fcx_fabric){.ops = &ops,
                                       .provider = SIM_PROVIDER,
                                       .nic = "none",
                                       .version = "the simulator",
                                       .wire = SIM_PROVIDER,
                                       .medium = "a simulated network",
                                       .tag_bits = sim_provider.tag_bits,
                                       .max_message = SIM_MAX_MESSAGE,
                                       .has_ports = sim_provider.has_ports,
                                       .local_mr = sim_provider.local_mr,
                                       .device_memory = sim_provider.device_memory};
    fabric->services = services;
    fabric->process = sim_self->process;
    fcx_list_init(&fabric->regions);
    fcx_list_append(&fabrics, &fabric->link);
    *opened = &fabric->base;
    return 0;
}

static int list(const struct fcx_services *services, const char *provider,
                fabctx_provider_visitor *visit, void *arg)
{
    (void)services;
    (void)provider;
    visit(arg, &(struct fabctx_provider_info){
                   .name = SIM_PROVIDER,
                   .stack = SIM_PROVIDER,
                   .nic = "none",
                   .version = "the simulator",
                   .medium = "a simulated network",
                   .modes = "",
                   .features = FABCTX_RMA | FABCTX_ATOMIC | FABCTX_AM,
                   .tag_mask = UINT64_MAX >> (64 - sim_provider.tag_bits),
                   .max_message = SIM_MAX_MESSAGE,
                   .max_inject = sim_provider.max_inject,
               });
    return 0;
}

static const struct fcx_backend backend = {
    .abi = FCX_PLUGIN_ABI, .open = open_fabric, .list = list};

/* In place of the library's own list. */
const struct fcx_backend_entry fcx_backends[] = {
    {.provider = FCX_OTHER_PROVIDERS, .built_in = &backend},
    {0},
};

void sim_network_check_clean(const struct sim_process *process)
{
    FCX_FOR_EACH (link, &fabrics)
        SIM_CHECK(fabctx_container_of(link, struct fabric, link)->process != process,
                  "leak: a fabric is still open");
}

void sim_network_kill(struct sim_process *process)
{
    if (process->port)
        port_kill(process->port);
    FCX_FOR_EACH (link, &fabrics)
        if (fabctx_container_of(link, struct fabric, link)->process == process)
            free_fabric(fabctx_container_of(link, struct fabric, link));
}
