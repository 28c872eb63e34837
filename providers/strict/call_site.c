#include "call_site.h"

#include "source_reader.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <inttypes.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

enum {
    OUR_FRAMES = 4 /* the most that lie between call_site_capture() and the program */
};

static int frames_to_capture = SHOWN_FRAMES;

void call_site_capture_deep(void)
{
    frames_to_capture = CAPTURED_FRAMES;
}

struct call_site call_site_capture(const char *call, void *caller)
{
    struct call_site site = {.call = call, .frames = {caller}};
    void *stack[CAPTURED_FRAMES + OUR_FRAMES];
    int depth = backtrace(stack, frames_to_capture + OUR_FRAMES), first = 0;

    while (first < depth && stack[first] != caller)
        first++;
    for (int i = 1; i < frames_to_capture && first + i < depth; i++)
        site.frames[i] = stack[first + i];
    return site;
}

bool frame_locate(const void *address, struct located_frame *frame)
{
    struct link_map *map;
    Dl_info found;

    *frame = (struct located_frame){0};
    if (!address || !dladdr1(address, &found, (void **)&map, RTLD_DL_LINKMAP))
        return false;
    if (*map->l_name || readlink("/proc/self/exe", frame->module, sizeof frame->module - 1) < 0)
        snprintf(frame->module, sizeof frame->module, "%s", found.dli_fname);
    /* One byte back from a return address lies inside the call. */
    frame->offset = (uintptr_t)address - map->l_addr - 1;
    return true;
}

void call_site_locate(const struct call_site *site, struct located_call_site *located)
{
    snprintf(located->call, sizeof located->call, "%s", site->call);
    for (int i = 0; i < SHOWN_FRAMES; i++)
        frame_locate(site->frames[i], &located->frames[i]);
}

static void print_frame(FILE *out, const struct located_frame *frame)
{
    struct source_reader reader;
    bool named = false;

    for (source_open(&reader, frame); source_next(&reader); named = true) {
        fprintf(out, "    %s", reader.function);
        if (reader.line)
            fprintf(out, " at %s:%lu", basename(reader.file), reader.line);
        fprintf(out, " (%s+0x%" PRIxPTR ")\n", basename(frame->module), frame->offset);
    }
    if (!named)
        fprintf(out, "    %s+0x%" PRIxPTR "\n", frame->module, frame->offset);
}

void call_site_print(FILE *out, const struct located_call_site *site)
{
    fprintf(out, "  %s was called from\n", site->call);
    for (int i = 0; i < SHOWN_FRAMES && *site->frames[i].module; i++)
        print_frame(out, &site->frames[i]);
}
