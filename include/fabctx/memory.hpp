/*
 * This header defines the owners of domains, registrations and imported keys. Each member follows
 * the rules of the C call that it names, and throws fabctx::error if that call fails.
 */
#ifndef FABCTX_MEMORY_HPP
#define FABCTX_MEMORY_HPP

#include <fabctx/handle.hpp>
#include <fabctx/mem.h>
#include <fabctx/rma.h>

namespace fabctx
{

/** The owner of an adopted domain. Its destructor calls fabctx_domain_release. */
class domain : public detail::handle<fabctx_domain, fabctx_domain_release>
{
public:
    using handle::handle;

    /** Call fabctx_domain_adopt. */
    domain(fid_domain *provider_domain, const fi_info *info)
    {
        check(fabctx_domain_adopt(provider_domain, info, out()));
    }
};

/** The owner of a registration. Its destructor calls fabctx_mem_release. */
class memory : public detail::handle<fabctx_mem, fabctx_mem_release>
{
public:
    using handle::handle;

    /** Call fabctx_mem_register. */
    memory(fabctx_domain *in, void *addr, size_t len, unsigned access = 0)
    {
        check(fabctx_mem_register(in, addr, len, access, out()));
    }

    /** Return the key that fabctx_mem_export writes. */
    std::vector<unsigned char> export_key() const
    {
        return detail::written(fabctx_mem_export, native(), FABCTX_KEY_MAX);
    }

    /** Return what fabctx_mem_query reports. */
    fabctx_mem_info query() const
    {
        return detail::queried<fabctx_mem_info>(fabctx_mem_query, native());
    }

    /** Return the memory descriptor of fabctx_mem_desc. */
    void *desc() const noexcept
    {
        return fabctx_mem_desc(native());
    }
};

/** The owner of an imported key. Its destructor calls fabctx_remote_release. */
class remote : public detail::handle<fabctx_remote, fabctx_remote_release>
{
public:
    using handle::handle;

    /** Call fabctx_remote_import. */
    remote(fabctx_ep *ep, fabctx_peer owner, const void *key, size_t len)
    {
        check(fabctx_remote_import(ep, owner, key, len, out()));
    }

    /** Return the size of the peer's registration in bytes, from fabctx_remote_size. */
    size_t size() const noexcept
    {
        return fabctx_remote_size(native());
    }
};

} // namespace fabctx

#endif
