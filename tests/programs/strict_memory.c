/* Right and wrong uses of registered memory, for fabctx-strict --mr-mode. */
#include "strict_rig.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    SIZE = 1 << 20,
    ORDINAL = 2,
    REQUESTED_KEY = 77
};

#define LOCAL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE)
#define ALL_ACCESS (LOCAL_ACCESS | FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct fi_context2 contexts[2];
/* `memory` is what libfabric is given, and `view` the same bytes where the CPU may touch them. */
static uint64_t *memory, *view;
static int memory_file, partner = -1;
static struct fid_mr *mr;
static struct fi_mr_attr attr;

static void use_host_memory(void)
{
    rig.hints->caps |= FI_RMA | FI_ATOMIC;
    rig.hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
                                      FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;
    memory_file = memfd_create("memory", 0);
    MUST(ftruncate(memory_file, SIZE));
    memory = mmap(NULL, 2 * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    view = mmap((char *)memory + SIZE, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                memory_file, 0);
    EXPECT(memory != MAP_FAILED && view != MAP_FAILED);
    memory = view;
    attr =
        (struct fi_mr_attr){.iov_count = 1, .access = ALL_ACCESS, .requested_key = REQUESTED_KEY};
}

static void use_device_memory(void)
{
    char range[80];

    use_host_memory();
    memory -= SIZE / sizeof *memory;
    snprintf(range, sizeof range, "%p:%d:%d:%d", (void *)memory, SIZE, SIZE, ORDINAL);
    MUST(setenv("FABCTX_STRICT_DEVICE", range, 1));
    rig.hints->caps |= FI_HMEM;
    attr.iface = FI_HMEM_CUDA;
    attr.device.cuda = ORDINAL;
}

static int try_to_register(void)
{
    static struct iovec range;

    range = (struct iovec){memory, SIZE};
    attr.mr_iov = &range;
    return fi_mr_regattr(rig.domain, &attr, 0, &mr);
}

static void bind_region(void)
{
    if (rig.info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
        MUST(fi_mr_bind(mr, &rig.ep->fid, 0));
        MUST(fi_mr_enable(mr));
    }
}

static void open_and_register(void)
{
    open_to_self();
    MUST(try_to_register());
    bind_region();
}

struct contact {
    char name[256];
    uint64_t address, key;
};

/* Keeps polling while it waits, since the partner may need that. */
static void swap_contacts(struct contact *contact)
{
    EXPECT(write(partner, contact, sizeof *contact) == sizeof *contact);
    for (ssize_t got;
         (got = recv(partner, contact, sizeof *contact, MSG_DONTWAIT)) != sizeof *contact;) {
        EXPECT(got < 0);
        progress();
    }
}

/* Words 0 to 7 take the partner's writes, 8 its atomics; the rest are local. */
static void write_and_read(struct contact to, void *desc)
{
    struct iovec part = {&memory[16], 8};
    struct fi_rma_iov remote = {to.address + 16, 8, to.key};
    struct fi_msg_rma msg = {&part, &desc, 1, rig.peer, &remote, 1, contexts, 0};
    uint64_t on_host = view[16] = 42;

    POST(fi_write(rig.ep, &memory[16], 8, desc, rig.peer, to.address, to.key, &contexts[0]));
    POST(fi_writev(rig.ep, &part, &desc, 1, rig.peer, to.address + 8, to.key, &contexts[1]));
    await(contexts, 2);
    POST(fi_inject_write(rig.ep, &on_host, 8, rig.peer, to.address + 24, to.key));
    POST(fi_writemsg(rig.ep, &msg, FI_DELIVERY_COMPLETE));
    await(contexts, 1);
    for (int i = 0; i < 4; i++)
        while (((volatile uint64_t *)view)[i] != 42)
            progress();
    swap_contacts(&(struct contact){0});

    POST(fi_read(rig.ep, &memory[17], 8, desc, rig.peer, to.address, to.key, &contexts[0]));
    part.iov_base = &memory[18];
    POST(fi_readv(rig.ep, &part, &desc, 1, rig.peer, to.address + 8, to.key, &contexts[1]));
    await(contexts, 2);
    part.iov_base = &memory[19];
    POST(fi_readmsg(rig.ep, &msg, 0));
    await(contexts, 1);
    EXPECT(view[17] == 42 && view[18] == 42 && view[19] == 42);
}

static void finish_fetch(uint64_t expected)
{
    await(contexts, 1);
    EXPECT(view[21] == expected);
}

static void atomics(struct contact to, void *desc)
{
    uint64_t at = to.address + 64, on_host = view[20] = 1;
    uint64_t *one = &memory[20], *result = &memory[21], *compared = &memory[22];
    struct fi_ioc ones = {one, 1}, results = {result, 1}, compareds = {compared, 1};
    struct fi_msg_atomic msg = {
        &ones, &desc,     1,      rig.peer, &(struct fi_rma_ioc){at, 1, to.key},
        1,     FI_UINT64, FI_SUM, contexts, 0};

    POST(fi_inject_atomic(rig.ep, &on_host, 1, rig.peer, at, to.key, FI_UINT64, FI_SUM));
    POST(fi_atomic(rig.ep, one, 1, desc, rig.peer, at, to.key, FI_UINT64, FI_SUM, &contexts[0]));
    POST(
        fi_atomicv(rig.ep, &ones, &desc, 1, rig.peer, at, to.key, FI_UINT64, FI_SUM, &contexts[1]));
    await(contexts, 2);
    POST(fi_atomicmsg(rig.ep, &msg, 0));
    await(contexts, 1);
    POST(fi_fetch_atomic(rig.ep, one, 1, desc, result, desc, rig.peer, at, to.key, FI_UINT64,
                         FI_SUM, contexts));
    finish_fetch(4);
    POST(fi_fetch_atomicv(rig.ep, &ones, &desc, 1, &results, &desc, 1, rig.peer, at, to.key,
                          FI_UINT64, FI_SUM, contexts));
    finish_fetch(5);
    POST(fi_fetch_atomicmsg(rig.ep, &msg, &results, &desc, 1, 0));
    finish_fetch(6);
    POST(fi_compare_atomicv(rig.ep, &ones, &desc, 1, &compareds, &desc, 1, &results, &desc, 1,
                            rig.peer, at, to.key, FI_UINT64, FI_CSWAP, contexts));
    finish_fetch(7);
    view[22] = 7;
    POST(fi_compare_atomic(rig.ep, one, 1, desc, compared, desc, result, desc, rig.peer, at, to.key,
                           FI_UINT64, FI_CSWAP, contexts));
    finish_fetch(7);
    msg.op = FI_CSWAP;
    POST(fi_compare_atomicmsg(rig.ep, &msg, &compareds, &desc, 1, &results, &desc, 1, 0));
    finish_fetch(1);
}

static void large_message(void *desc)
{
    enum {
        PART = SIZE / 4,
        WORDS = PART / sizeof *memory
    };

    memset(&view[WORDS], 'x', PART);
    POST(fi_recv(rig.ep, &memory[2 * WORDS], PART, desc, FI_ADDR_UNSPEC, &contexts[0]));
    POST(fi_send(rig.ep, &memory[WORDS], PART, desc, rig.peer, &contexts[1]));
    await(contexts, 2);
    MUST(memcmp(&view[WORDS], &view[2 * WORDS], PART));
}

/* Two processes do the same to each other, with their regions at different addresses. */
static void between_processes(void (*use_memory)(void))
{
    struct contact contact = {0};
    size_t length = sizeof contact.name;
    int ends[2], status;

    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    pid_t child = fork();
    partner = ends[child == 0];
    close(ends[child != 0]);
    if (child == 0)
        use_memory();
    use_memory();
    open_endpoint();
    MUST(try_to_register());
    bind_region();
    if (child)
        printf("mr_mode %#x\n", (unsigned)rig.info->domain_attr->mr_mode);
    MUST(fi_getname(&rig.ep->fid, contact.name, &length));
    contact.address = rig.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
    contact.key = fi_mr_key(mr);
    EXPECT((contact.key == REQUESTED_KEY) == !(rig.info->domain_attr->mr_mode & FI_MR_PROV_KEY));
    swap_contacts(&contact);
    EXPECT(fi_av_insert(rig.av, contact.name, 1, &rig.peer, 0, NULL) == 1);
    swap_contacts(&(struct contact){0});
    write_and_read(contact, fi_mr_desc(mr));
    atomics(contact, fi_mr_desc(mr));
    large_message(fi_mr_desc(mr));
    swap_contacts(&contact);
    MUST(fi_close(&mr->fid));
    close_all();
    EXPECT(child == 0 || (waitpid(child, &status, 0) == child && status == 0));
}

static void host(void)
{
    between_processes(use_host_memory);
}

static void device(void)
{
    between_processes(use_device_memory);
}

/* The layout of libfabric 1.20, which the headers may predate. */
struct dma_buffer {
    int fd;
    uint64_t offset;
    size_t length;
    void *base;
};

static int register_dma_buffer(struct dma_buffer buffer)
{
    union {
        struct fi_mr_attr attr;
        char room_for_later_members[256];
    } request = {.room_for_later_members = ""};

    request.attr = attr;
    request.attr.mr_iov = (const struct iovec *)&buffer;
    return fi_mr_regattr(rig.domain, &request.attr, UINT64_C(1) << 40, &mr);
}

static void dma_buffer(void)
{
    use_device_memory();
    if (fi_version() >= FI_VERSION(1, 20))
        rig.version = FI_VERSION(1, 20);
    open_to_self();
    MUST(register_dma_buffer((struct dma_buffer){memory_file, 4096, SIZE - 4096, memory}));
    bind_region();
    large_message(fi_mr_desc(mr));
    MUST(fi_close(&mr->fid));
}

static void bad_dma_buffers(void)
{
    use_device_memory();
    rig.version = FI_VERSION(1, 20);
    open_domain();
    EXPECT(register_dma_buffer((struct dma_buffer){-1, 0, SIZE, memory}) == -FI_EINVAL);
    EXPECT(register_dma_buffer((struct dma_buffer){memory_file, 0, 8, memory + 1}) == -FI_EINVAL);
    EXPECT(register_dma_buffer((struct dma_buffer){memory_file, 8, SIZE, memory}) == -FI_EINVAL);
}

static void receive_into(void *buffer, void *desc)
{
    POST(fi_recv(rig.ep, buffer, 16, desc, FI_ADDR_UNSPEC, contexts));
    MUST(fi_cancel(&rig.ep->fid, contexts));
    EXPECT(next_entry().err == FI_ECANCELED);
}

static void bad_descriptors(void)
{
    use_host_memory();
    open_to_self();
    MUST(try_to_register());
    void *desc = fi_mr_desc(mr);
    receive_into(memory, desc);
    bind_region();
    receive_into(memory, NULL);
    receive_into((char *)memory + SIZE - 8, desc);
    POST(fi_recv(rig.ep, memory, 16, desc, FI_ADDR_UNSPEC, contexts));
    MUST(fi_close(&mr->fid));
    POST(fi_inject(rig.ep, "", 1, rig.peer));
    await(contexts, 1);
    attr.access = FI_SEND;
    MUST(try_to_register());
    bind_region();
    receive_into(memory, desc);
    receive_into(memory, fi_mr_desc(mr));
    MUST(fi_close(&mr->fid));
    memory -= SIZE / sizeof *memory;
    EXPECT(try_to_register() == -FI_EFAULT);
}

static void refused_write(uint64_t address, uint64_t key)
{
    EXPECT(fi_inject_write(rig.ep, "message", 8, rig.peer, address, key) == -FI_EACCES);
}

static void bad_targets(void)
{
    use_host_memory();
    attr.access = FI_REMOTE_READ;
    open_and_register();
    uint64_t address = (uintptr_t)memory, key = fi_mr_key(mr);
    refused_write(address, REQUESTED_KEY);
    refused_write(0, key);
    refused_write(address - 1, key);
    refused_write(address + SIZE - 7, key);
    refused_write(address, key);
    MUST(fi_close(&mr->fid));
    refused_write(address, key);
}

static void bad_device_use(void)
{
    use_device_memory();
    open_to_self();
    receive_into(memory, NULL);
    POST(fi_inject(rig.ep, memory, 8, rig.peer));
    attr.device.cuda = ORDINAL + 1;
    EXPECT(try_to_register() == -FI_EINVAL);
    attr.iface = FI_HMEM_SYSTEM;
    EXPECT(try_to_register() == -FI_EINVAL);
    attr.iface = FI_HMEM_CUDA;
    memory = view;
    EXPECT(try_to_register() == -FI_EINVAL);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"host", host},
        {"device", device},
        {"dma-buf", dma_buffer},
        {"bad-dma-bufs", bad_dma_buffers},
        {"bad-descriptors", bad_descriptors},
        {"bad-targets", bad_targets},
        {"bad-device", bad_device_use},
    };

    return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
