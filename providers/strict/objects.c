#include "objects.h"

#include "library.h"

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
    (void)fid, (void)name, (void)flags, (void)ops, (void)context;
    return -FI_ENOSYS;
}

static int object_set_ops(struct fid *fid, const char *name, uint64_t flags, void *ops,
                          void *context)
{
    return fi_set_ops(unwrap(fid), name, flags, ops, context);
}

static int object_describe(const struct fid *fid, char *text, size_t room)
{
    const struct fid *real = ((const struct object *)fid)->real.fid;

    if (FI_CHECK_OP(real->ops, struct fi_ops, tostr))
        return real->ops->tostr(real, text, room);
    return snprintf(text, room, "%p\n", (const void *)fid) < 0 ? -FI_EINVAL : 0;
}

static struct fi_ops object_ops = {
    .size = sizeof object_ops,
    .close = object_close,
    .bind = object_bind,
    .control = object_control,
    .ops_open = object_open_extension,
    .tostr = object_describe,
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

bool is_wrapped(const struct fid *fid)
{
    return fid && fid->ops == &object_ops;
}

struct fid *unwrap(struct fid *fid)
{
    return is_wrapped(fid) ? ((struct object *)fid)->real.fid : fid;
}

struct fid *rewrap(struct fid *real)
{
    checker_lock();
    struct object *object = real ? LIST_FIRST(&objects) : NULL;
    while (object && object->real.fid != real)
        object = LIST_NEXT(object, link);
    checker_unlock();
    return object ? &object->fid : real;
}
