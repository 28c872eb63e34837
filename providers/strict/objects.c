#include "objects.h"

#include "info.h"

#include <stdlib.h>

static LIST_HEAD(, object) objects;

static int object_close(struct fid *fid)
{
    struct object *object = (struct object *)fid;
    int result = fi_close(object->real.fid);

    if (result)
        return result;
    checker_lock();
    LIST_REMOVE(object, link);
    if (object->class->closed)
        object->class->closed(object);
    checker_unlock();
    if (object->lowered)
        info_free(object->lowered);
    free(object);
    return 0;
}

static int object_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct object *object = (struct object *)fid;

    if (object->class->bind)
        return object->class->bind(object, other, flags);
    return object->real.fid->ops->bind(object->real.fid, unwrap(other), flags);
}

static int object_control(struct fid *fid, int command, void *argument)
{
    struct object *object = (struct object *)fid;

    library_enter();
    int result = object->class->control ? object->class->control(object, command, argument)
                                        : fi_control(object->real.fid, command, argument);
    library_leave();
    return result;
}

/* An extension's calls would hand our objects to the provider, which takes them for its own. */
static int object_open_extension(struct fid *fid, const char *name, uint64_t flags, void **ops,
                                 void *context)
{
    struct site site = site_take("fi_open_ops", CALLER);
    void *real_ops;
    int result = fi_open_ops(unwrap(fid), name, flags, &real_ops, context);

    (void)ops;
    if (result)
        return result;
    note(&site, "the extension '%s' cannot be checked, so the call gives -FI_ENOSYS", name);
    return -FI_ENOSYS;
}

static int object_set_ops(struct fid *fid, const char *name, uint64_t flags, void *ops,
                          void *context)
{
    return fi_set_ops(unwrap(fid), name, flags, ops, context);
}

static struct fi_ops object_ops = {
    .size = sizeof object_ops,
    .close = object_close,
    .bind = object_bind,
    .control = object_control,
    .ops_open = object_open_extension,
    .ops_set = object_set_ops,
};

struct object *object_new(size_t size, const struct object_class *class, struct fid *real)
{
    static const struct object_class plain;
    struct object *object = calloc(1, size);

    if (!object) {
        fi_close(real);
        return NULL;
    }
    object->fid = (struct fid){real->fclass, real->context, &object_ops};
    object->real.fid = real;
    object->class = class ? class : &plain;
    checker_lock();
    LIST_INSERT_HEAD(&objects, object, link);
    checker_unlock();
    return object;
}

void object_keep_info(struct fid *wrapper, struct fi_info *lowered)
{
    if (wrapper)
        ((struct object *)wrapper)->lowered = lowered;
    else
        info_free(lowered);
}

bool is_wrapped(const struct fid *fid)
{
    return fid && fid->ops == &object_ops;
}

struct fid *unwrap(struct fid *fid)
{
    return is_wrapped(fid) ? ((struct object *)fid)->real.fid : fid;
}

static struct fid *counterpart(struct fid *fid, bool is_real)
{
    checker_lock();
    struct object *object = fid ? LIST_FIRST(&objects) : NULL;
    while (object && fid != (is_real ? object->real.fid : &object->fid))
        object = LIST_NEXT(object, link);
    if (object)
        fid = is_real ? &object->fid : object->real.fid;
    checker_unlock();
    return fid;
}

struct fid *rewrap(struct fid *real)
{
    return counterpart(real, true);
}

struct fid *unwrap_if_open(struct fid *fid)
{
    return counterpart(fid, false);
}
