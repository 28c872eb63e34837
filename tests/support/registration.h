/* Registration calls that abort on failure, and so work both in a rank and in a plain test. */
#ifndef TESTS_REGISTRATION_H
#define TESTS_REGISTRATION_H

#include <fabctx.h>

#include <stdlib.h>

static inline void must_succeed(int status)
{
    if (!status)
        return;
    fprintf(stderr, "error %d: %s\n", status, fabctx_last_error());
    abort();
}

static inline struct fabctx_mem *must_register(struct fabctx_domain *domain, void *addr, size_t len,
                                               unsigned access)
{
    struct fabctx_mem *mem;
    must_succeed(fabctx_mem_register(domain, addr, len, access, &mem));
    return mem;
}

/* Registers and releases. */
static inline void touch(struct fabctx_domain *domain, void *addr, size_t len, unsigned access)
{
    fabctx_mem_release(must_register(domain, addr, len, access));
}

static inline void configure(struct fabctx_domain *domain, struct fabctx_cache_opts opts)
{
    opts.size = sizeof(opts);
    must_succeed(fabctx_domain_configure(domain, &opts));
}

static inline struct fabctx_cache_counters counters_of(struct fabctx_domain *domain)
{
    struct fabctx_cache_counters counters = {.size = sizeof(counters)};
    must_succeed(fabctx_domain_counters(domain, &counters));
    return counters;
}

static inline struct fabctx_mem_info info_of(const struct fabctx_mem *mem)
{
    struct fabctx_mem_info info = {.size = sizeof(info)};
    must_succeed(fabctx_mem_query(mem, &info));
    return info;
}

#endif
