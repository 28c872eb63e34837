/* No object lies across the boundary between two frames of the calling thread. */
#include "object_size.h"

#include <unwind.h>

enum {
    /* Addresses further above our own frame are not worth unwinding for. */
    MAX_STACK_DEPTH = 1 << 20,
#ifdef __x86_64__
    RETURN_ADDRESS = sizeof(void *) /* the last bytes of each frame */
#else
    RETURN_ADDRESS = 0
#endif
};

struct search {
    uintptr_t address, caller;
    size_t size;
    bool is_in_program;
};

static _Unwind_Reason_Code visit_frame(struct _Unwind_Context *frame, void *argument)
{
    struct search *search = argument;
    uintptr_t bottom = _Unwind_GetCFA(frame);

    if (!search->is_in_program) {
        search->is_in_program = _Unwind_GetIP(frame) == search->caller;
        if (!search->is_in_program || search->address >= bottom)
            return _URC_NO_REASON;
        search->size = 0;
        return _URC_END_OF_STACK;
    }
    if (bottom <= search->address)
        return _URC_NO_REASON;
    uintptr_t end = bottom - RETURN_ADDRESS;
    if (end < search->address + search->size)
        search->size = end > search->address ? end - search->address : 0;
    return _URC_END_OF_STACK;
}

size_t object_size_on_stack(uintptr_t address, size_t wanted, const struct call_site *site)
{
    struct search search = {address, (uintptr_t)site->frames[0], wanted, false};

    if (address - (uintptr_t)&search < MAX_STACK_DEPTH)
        _Unwind_Backtrace(visit_frame, &search);
    return search.size;
}
