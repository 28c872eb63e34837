#include "context.h"

#include "room.h"

#include <rdma/fabric.h>

/* Returns the first byte that the program may not touch. It exists under AddressSanitizer. */
__attribute__((weak, visibility("default"))) void *__asan_region_is_poisoned(void *start,
                                                                             size_t size);

const char *context_type(size_t size)
{
    return size == sizeof(struct fi_context) ? "struct fi_context" : "struct fi_context2";
}

static size_t room_at(void *context, size_t size, const struct site *site)
{
    uintptr_t address = (uintptr_t)context;

    /* It knows every object, and its symbols and frames include padding. */
    if (__asan_region_is_poisoned) {
        const char *poisoned = __asan_region_is_poisoned(context, size);
        return poisoned ? (size_t)(poisoned - (char *)context) : size;
    }
    size_t room = room_on_stack(address, size, site);
    if (room == size)
        room = room_in_static(address, size);
    return room == size ? room_on_heap(address, size) : room;
}

static const char *why_unwritable(const void *context)
{
    if (is_writable(context, 1))
        return "runs past the end of writable memory";
    return is_mapped(context, 1) ? "is in read-only memory"
                                 : "points to no memory, so it is a number or was freed";
}

bool context_is_sound(void *context, size_t size, const struct site *site)
{
    if (!context) {
        report(CHECK_BAD_CONTEXT, site, NULL,
               "the context is NULL, but the operation will yield a completion. Pass a %s",
               context_type(size));
        return false;
    }
    if (!is_writable(context, size)) {
        report(CHECK_BAD_CONTEXT, site, NULL,
               "context %p %s. The provider writes its first %zu bytes: pass a %s", context,
               why_unwritable(context), size, context_type(size));
        return false;
    }
    size_t room = room_at(context, size, site);
    if (room == 0)
        report(CHECK_BAD_CONTEXT, site, NULL,
               "context %p lies in no live object. Pass a %s that lasts until the completion",
               context, context_type(size));
    else if (room < size)
        report(CHECK_BAD_CONTEXT, site, NULL,
               "context %p is too short: its object has at most %zu bytes from there on, and the "
               "provider writes %zu. Pass a %s",
               context, room, size, context_type(size));
    return room == size;
}
