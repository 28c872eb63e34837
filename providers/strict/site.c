#include "site.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    OUR_FRAMES = 4 /* the most that lie between site_take() and the program */
};

static int frames_to_take = SHOWN_FRAMES;

void site_take_all_frames(void)
{
    frames_to_take = SITE_FRAMES;
}

struct site site_take(const char *call, void *caller)
{
    struct site site = {.call = call, .frames = {caller}};
    void *stack[SITE_FRAMES + OUR_FRAMES];
    int depth = backtrace(stack, frames_to_take + OUR_FRAMES), first = 0;

    while (first < depth && stack[first] != caller)
        first++;
    for (int i = 1; i < frames_to_take && first + i < depth; i++)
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

void site_locate(const struct site *site, struct located_site *located)
{
    snprintf(located->call, sizeof located->call, "%s", site->call);
    for (int i = 0; i < SHOWN_FRAMES; i++)
        frame_locate(site->frames[i], &located->frames[i]);
}

void source_open(struct source_reader *reader, const struct located_frame *frame)
{
    char offset[24];
    char *arguments[] = {"addr2line", "-Cfi", "-e", (char *)frame->module, offset, NULL};
    char *no_environment[] = {NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];

    *reader = (struct source_reader){.is_library = strstr(basename(frame->module), ".so")};
    snprintf(offset, sizeof offset, "0x%" PRIxPTR, frame->offset);
    if (pipe2(ends, O_CLOEXEC))
        return;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    int failed =
        posix_spawnp(&reader->child, arguments[0], &actions, NULL, arguments, no_environment);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    reader->output = failed ? NULL : fdopen(ends[0], "r");
    if (!reader->output)
        close(ends[0]);
}

/* Cuts a line that is too long, as the names of C++ templates are. */
static bool read_line(FILE *input, char *text, size_t room)
{
    char *line = NULL;
    size_t capacity = 0;
    bool is_read = getline(&line, &capacity, input) > 0;

    if (is_read)
        snprintf(text, room, "%.*s", (int)strcspn(line, "\n"), line);
    free(line);
    return is_read;
}

bool source_next(struct source_reader *reader)
{
    if (!reader->output)
        return false;
    while (read_line(reader->output, reader->function, sizeof reader->function) &&
           read_line(reader->output, reader->file, sizeof reader->file)) {
        char *colon = strrchr(reader->file, ':');

        reader->line = colon ? strtoul(colon + 1, NULL, 10) : 0;
        if (colon)
            *colon = '\0';
        /* For a stripped library, addr2line guesses the nearest exported name. */
        if (*reader->function != '?' && (*reader->file != '?' || !reader->is_library))
            return true;
    }
    fclose(reader->output);
    reader->output = NULL;
    waitpid(reader->child, NULL, 0);
    return false;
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

void site_print(FILE *out, const struct located_site *site)
{
    fprintf(out, "  %s was called from\n", site->call);
    for (int i = 0; i < SHOWN_FRAMES && *site->frames[i].module; i++)
        print_frame(out, &site->frames[i]);
}
