#include "context.h"

#include "memory_probe.h"
#include "object_size.h"

#include <rdma/fabric.h>

/* Returns the first byte that the program may not touch. It exists under AddressSanitizer. */
__attribute__((weak, visibility("default"))) void *__asan_region_is_poisoned(void *start,
                                                                             size_t size);

const char *context_type(size_t size)
{
    return size == sizeof(struct fi_context) ? "struct fi_context" : "struct fi_context2";
}

static size_t object_size(void *context, size_t size, const struct call_site *site)
{
    uintptr_t address = (uintptr_t)context;

    /* AddressSanitizer knows every object exactly. Under it, the sizes of symbols and frames
     * include its padding, so the other methods would be wrong. */
    if (__asan_region_is_poisoned) {
        const char *poisoned = __asan_region_is_poisoned(context, size);
        return poisoned ? (size_t)(poisoned - (char *)context) : size;
    }
    size_t available = object_size_on_stack(address, size, site);
    if (available == size)
        available = object_size_in_static(address, size);
    return available == size ? object_size_on_heap(address, size) : available;
}

static const char *why_unwritable(const void *context)
{
    if (is_writable(context, 1))
        return "runs past the end of writable memory";
    return is_mapped(context, 1) ? "is in read-only memory"
                                 : "points to no memory, so it is a number or was freed";
}

bool context_is_valid(void *context, size_t size, const struct call_site *site)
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
    size_t available = object_size(context, size, site);
    if (available == 0)
        report(CHECK_BAD_CONTEXT, site, NULL,
               "context %p lies in no live object. Pass a %s that lasts until the completion",
               context, context_type(size));
    else if (available < size)
        report(CHECK_BAD_CONTEXT, site, NULL,
               "context %p is too short: its object has at most %zu bytes from there on, and the "
               "provider writes %zu. Pass a %s",
               context, available, size, context_type(size));
    return available == size;
}
