#include "wrapper.h"

#include "info.h"

#include <stdlib.h>

static LIST_HEAD(, wrapper) wrappers;

static int wrapper_close(struct fid *fid)
{
    struct wrapper *wrapper = (struct wrapper *)fid;
    int result = fi_close(wrapper->real.fid);

    if (result)
        return result;
    checker_lock();
    LIST_REMOVE(wrapper, link);
    if (wrapper->class->closed)
        wrapper->class->closed(wrapper);
    checker_unlock();
    if (wrapper->translated)
        info_free(wrapper->translated);
    free(wrapper);
    return 0;
}

static int wrapper_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct wrapper *wrapper = (struct wrapper *)fid;

    if (wrapper->class->bind)
        return wrapper->class->bind(wrapper, other, flags);
    return wrapper->real.fid->ops->bind(wrapper->real.fid, unwrap(other), flags);
}

static int wrapper_control(struct fid *fid, int command, void *argument)
{
    struct wrapper *wrapper = (struct wrapper *)fid;

    libfabric_enter();
    int result = wrapper->class->control ? wrapper->class->control(wrapper, command, argument)
                                         : fi_control(wrapper->real.fid, command, argument);
    libfabric_leave();
    return result;
}

/* The program would pass our wrappers to an extension's calls, and the provider would take them for
 * its own objects. So no extension is opened. */
static int wrapper_open_extension(struct fid *fid, const char *name, uint64_t flags, void **ops,
                                  void *context)
{
    struct call_site site = call_site_capture("fi_open_ops", CALLER);
    void *real_ops;
    int result = fi_open_ops(unwrap(fid), name, flags, &real_ops, context);

    (void)ops;
    if (result)
        return result;
    note(&site, "the extension '%s' cannot be checked, so the call gives -FI_ENOSYS", name);
    return -FI_ENOSYS;
}

static int wrapper_set_ops(struct fid *fid, const char *name, uint64_t flags, void *ops,
                           void *context)
{
    return fi_set_ops(unwrap(fid), name, flags, ops, context);
}

static struct fi_ops wrapper_ops = {
    .size = sizeof wrapper_ops,
    .close = wrapper_close,
    .bind = wrapper_bind,
    .control = wrapper_control,
    .ops_open = wrapper_open_extension,
    .ops_set = wrapper_set_ops,
};

struct wrapper *wrapper_new(size_t size, const struct wrapper_class *class, struct fid *real)
{
    static const struct wrapper_class plain;
    struct wrapper *wrapper = calloc(1, size);

    if (!wrapper) {
        fi_close(real);
        return NULL;
    }
    wrapper->fid = (struct fid){real->fclass, real->context, &wrapper_ops};
    wrapper->real.fid = real;
    wrapper->class = class ? class : &plain;
    checker_lock();
    LIST_INSERT_HEAD(&wrappers, wrapper, link);
    checker_unlock();
    return wrapper;
}

void wrapper_keep_info(struct fid *fid, struct fi_info *translated)
{
    if (fid)
        ((struct wrapper *)fid)->translated = translated;
    else
        info_free(translated);
}

bool is_wrapped(const struct fid *fid)
{
    return fid && fid->ops == &wrapper_ops;
}

struct fid *unwrap(struct fid *fid)
{
    return is_wrapped(fid) ? ((struct wrapper *)fid)->real.fid : fid;
}

static struct fid *counterpart(struct fid *fid, bool is_real)
{
    checker_lock();
    struct wrapper *wrapper = fid ? LIST_FIRST(&wrappers) : NULL;
    while (wrapper && fid != (is_real ? wrapper->real.fid : &wrapper->fid))
        wrapper = LIST_NEXT(wrapper, link);
    if (wrapper)
        fid = is_real ? &wrapper->fid : wrapper->real.fid;
    checker_unlock();
    return fid;
}

struct fid *wrapper_of(struct fid *real)
{
    return counterpart(real, true);
}

struct fid *unwrap_if_open(struct fid *fid)
{
    return counterpart(fid, false);
}
