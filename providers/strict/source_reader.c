#include "source_reader.h"

#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void source_open(struct source_reader *reader, const struct located_frame *frame)
{
    char offset[sizeof "0xffffffffffffffff"];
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
static bool read_line(FILE *input, char *text, size_t size)
{
    char *line = NULL;
    size_t capacity = 0;
    bool is_read = getline(&line, &capacity, input) > 0;

    if (is_read)
        snprintf(text, size, "%.*s", (int)strcspn(line, "\n"), line);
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
        /* Skip a library function without a file: that name is only the nearest exported one. */
        if (*reader->function != '?' && (*reader->file != '?' || !reader->is_library))
            return true;
    }
    fclose(reader->output);
    reader->output = NULL;
    waitpid(reader->child, NULL, 0);
    return false;
}
