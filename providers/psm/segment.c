#include "psm/segment.h"

#include "core/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define LABEL_MAGIC UINT64_C(0x3178746362616621)
#define LABEL_OFFSET (FCX_SEGMENT_HEADER - sizeof(struct fcx_segment_label))
#define CREATOR_OFFSET 4 /* where PSM stores the process id of a segment's creator */
#define LOCK_TIMEOUT (10 * FCX_SECOND)
#define LOCK_RETRY_US 1000
#define PSM3_EPID_WORDS 3

static const char *const prefixes[] = {
    [FCX_PSM2] = FCX_DEV_SHM "/psm2_shm.", [FCX_PSM3] = FCX_DEV_SHM "/psm3_shm."};

void fcx_segment_path(enum fcx_psm_library psm, const void *epid, char path[FCX_SEGMENT_PATH_MAX])
{
    uint64_t words[PSM3_EPID_WORDS];
    memcpy(words, epid, psm == FCX_PSM2 ? sizeof(*words) : sizeof(words));
    if (psm == FCX_PSM2)
        snprintf(path, FCX_SEGMENT_PATH_MAX, "%s%u%016" PRIx64 "0", prefixes[psm], getuid(),
                 words[0]);
    else
        snprintf(path, FCX_SEGMENT_PATH_MAX, "%s%u.0x%" PRIx64 ":%" PRIx64 ":%" PRIx64 ".0",
                 prefixes[psm], getuid(), words[0], words[1], words[2]);
}

void fcx_segment_attach(struct fcx_segment *segment, enum fcx_psm_library psm, const void *epid,
                        uint32_t stage)
{
    fcx_segment_path(psm, epid, segment->path);
    memcpy(&segment->epid, epid, sizeof(segment->epid));
    segment->label = NULL;
    int fd = open(segment->path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return;
    char *header = mmap(NULL, FCX_SEGMENT_HEADER, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (header == MAP_FAILED)
        return;
    segment->label = (struct fcx_segment_label *)(header + LABEL_OFFSET);
    *segment->label = (struct fcx_segment_label){.magic = LABEL_MAGIC,
                                                 .host = fcx_services.host_id(),
                                                 .pid = (uint32_t)getpid(),
                                                 .stage = stage};
}

void fcx_segment_detach(struct fcx_segment *segment)
{
    if (!segment->label)
        return;
    segment->label->stage = FCX_STAGE_CLOSED;
    munmap((char *)segment->label - LABEL_OFFSET, FCX_SEGMENT_HEADER);
}

/* Reads a line of /proc/self/maps, and tells whether it is a segment. */
static bool read_mapping(char *line, enum fcx_psm_library psm, struct fcx_segment_mapping *mapping)
{
    char *path = strstr(line, prefixes[psm]), *end;
    if (!path)
        return false;
    uintptr_t first = strtoull(line, &end, 16);
    mapping->base = (char *)first;
    mapping->size = strtoull(end + 1, NULL, 16) - first;
    mapping->path = path;
    end = strstr(path, " (deleted)");
    mapping->unlinked = end != NULL;
    if (end)
        *end = '\0';
    if (mapping->size <= FCX_SEGMENT_HEADER ||
        pread(mapping->memory, &mapping->creator, sizeof(mapping->creator),
              (off_t)(first + CREATOR_OFFSET)) < 0 ||
        pread(mapping->memory, &mapping->label, sizeof(mapping->label),
              (off_t)(first + LABEL_OFFSET)) < 0)
        return false;
    if (mapping->label.magic != LABEL_MAGIC)
        mapping->label = (struct fcx_segment_label){0};
    return true;
}

bool fcx_visit_mappings(enum fcx_psm_library psm,
                        void (*visit)(const struct fcx_segment_mapping *, void *arg), void *arg)
{
    char text[8192]; /* more than the longest line */
    size_t held = 0;
    int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    struct fcx_segment_mapping mapping = {.memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC)};
    ssize_t got = -1;
    while (maps >= 0 && mapping.memory >= 0) {
        got = read(maps, text + held, sizeof(text) - held);
        if (got <= 0)
            break;
        char *line = text, *limit = text + held + got;
        for (char *end; (end = memchr(line, '\n', (size_t)(limit - line))); line = end + 1) {
            *end = '\0';
            if (read_mapping(line, psm, &mapping))
                visit(&mapping, arg);
        }
        held = (size_t)(limit - line);
        memmove(text, line, held);
    }
    if (maps >= 0)
        close(maps);
    if (mapping.memory >= 0)
        close(mapping.memory);
    return got == 0;
}

bool fcx_mapping_abandoned(const struct fcx_segment_mapping *mapping)
{
    const struct fcx_segment_label *label = &mapping->label;
    return label->stage == FCX_STAGE_CLOSED ||
           (label->host && label->host == fcx_services.host_id() &&
            fcx_services.process_ended(label->pid));
}

int fcx_lock_segment_folder(void)
{
    int64_t deadline = fcx_now() + LOCK_TIMEOUT;
    int fd = open(FCX_DEV_SHM, O_RDONLY | O_CLOEXEC | O_DIRECTORY);
    while (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || fcx_now() > deadline) {
            close(fd);
            return -1;
        }
        usleep(LOCK_RETRY_US);
    }
    return fd;
}

void fcx_unlock_segment_folder(int lock)
{
    if (lock < 0)
        return;
    /* Closing is not enough: a child that was forked meanwhile has a copy of the descriptor. */
    flock(lock, LOCK_UN);
    close(lock);
}
