#include "site.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct site site_take(const char *call, void *caller)
{
    struct site site = {.call = call, .frames = {caller}};
    void *stack[SITE_FRAMES + 4];
    int depth = backtrace(stack, sizeof stack / sizeof *stack), first = 0;

    while (first < depth && stack[first] != caller)
        first++;
    for (int i = 1; i < SITE_FRAMES && first + i < depth; i++)
        site.frames[i] = stack[first + i];
    return site;
}

void site_locate(const struct site *site, struct located_site *located)
{
    memset(located, 0, sizeof *located);
    snprintf(located->call, sizeof located->call, "%s", site->call);
    for (int i = 0; i < SITE_FRAMES && site->frames[i]; i++) {
        char *module = located->frames[i].module;
        size_t room = sizeof located->frames[i].module;
        struct link_map *map;
        Dl_info found;

        if (!dladdr1(site->frames[i], &found, (void **)&map, RTLD_DL_LINKMAP))
            return;
        if (*map->l_name || readlink("/proc/self/exe", module, room - 1) < 0)
            snprintf(module, room, "%s", found.dli_fname);
        /* One byte back from a return address lies inside the call. */
        located->frames[i].offset = (uintptr_t)site->frames[i] - map->l_addr - 1;
    }
}

/* Returns what addr2line prints, or NULL if it is not installed. */
static FILE *start_addr2line(const char *module, char *offset, pid_t *child)
{
    char *arguments[] = {"addr2line", "-Cfips", "-e", (char *)module, offset, NULL};
    char *no_environment[] = {NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC))
        return NULL;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    int failed = posix_spawnp(child, arguments[0], &actions, NULL, arguments, no_environment);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    FILE *output = failed ? NULL : fdopen(ends[0], "r");
    if (!output)
        close(ends[0]);
    return output;
}

static void print_frame(FILE *out, const char *module, uintptr_t offset)
{
    static const char inlined[] = " (inlined by) ";
    char address[24], line[512];
    bool named = false;
    pid_t child;

    snprintf(address, sizeof address, "0x%" PRIxPTR, offset);
    FILE *names = start_addr2line(module, address, &child);
    while (names && fgets(line, sizeof line, names)) {
        const char *text = line + (strstr(line, inlined) == line ? strlen(inlined) : 0);

        line[strcspn(line, "\n")] = '\0';
        /* For a stripped library, addr2line guesses the nearest exported name. */
        if (*text == '?' || (strstr(text, " at ??:") && strstr(basename(module), ".so")))
            continue;
        fprintf(out, "    %s (%s+%s)\n", text, basename(module), address);
        named = true;
    }
    if (names) {
        fclose(names);
        waitpid(child, NULL, 0);
    }
    if (!named)
        fprintf(out, "    %s+%s\n", module, address);
}

void site_print(FILE *out, const struct located_site *site)
{
    fprintf(out, "  %s was called from\n", site->call);
    for (int i = 0; i < SITE_FRAMES && *site->frames[i].module; i++)
        print_frame(out, site->frames[i].module, site->frames[i].offset);
}
