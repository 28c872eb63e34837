/* Owners of domains, registrations and imported keys. Each member is the C call of its name. */
#ifndef FABCTX_MEMORY_HPP
#define FABCTX_MEMORY_HPP

#include <fabctx/handle.hpp>
#include <fabctx/mem.h>
#include <fabctx/rma.h>

namespace fabctx
{

/** An adopted domain: fabctx_domain_adopt until fabctx_domain_release. */
class domain : public detail::handle<fabctx_domain, fabctx_domain_release>
{
public:
    using handle::handle;

    domain(fid_domain *provider_domain, const fi_info *info)
    {
        check(fabctx_domain_adopt(provider_domain, info, out()));
    }
};

/** A registration: fabctx_mem_register until fabctx_mem_release. */
class memory : public detail::handle<fabctx_mem, fabctx_mem_release>
{
public:
    using handle::handle;

    memory(fabctx_domain *in, void *addr, size_t len, unsigned access = 0)
    {
        check(fabctx_mem_register(in, addr, len, access, out()));
    }

    std::vector<unsigned char> export_key() const
    {
        return detail::written(fabctx_mem_export, native(), FABCTX_KEY_MAX);
    }

    fabctx_mem_info query() const
    {
        return detail::queried<fabctx_mem_info>(fabctx_mem_query, native());
    }

    void *desc() const noexcept
    {
        return fabctx_mem_desc(native());
    }
};

/** A peer's registration: fabctx_remote_import until fabctx_remote_release. */
class remote : public detail::handle<fabctx_remote, fabctx_remote_release>
{
public:
    using handle::handle;

    remote(fabctx_ep *ep, fabctx_peer owner, const void *key, size_t len)
    {
        check(fabctx_remote_import(ep, owner, key, len, out()));
    }

    size_t size() const noexcept
    {
        return fabctx_remote_size(native());
    }
};

} // namespace fabctx

#endif
