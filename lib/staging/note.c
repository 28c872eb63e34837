#include "staging/note.h"

#include "core/sealed.h"

#include <string.h>

static bool has_shared(const struct fcx_note *note)
{
    return note->kind == FCX_NOTE_OFFER && note->flags & FCX_NOTE_IPC;
}

size_t fcx_note_encode(const struct fcx_note *note, uint8_t bytes[FCX_NOTE_MAX])
{
    const struct fcx_shared *shared = &note->shared;
    struct fcx_writer writer = {bytes, bytes};
    fcx_write_number(&writer, FCX_NOTE_VERSION, 1);
    fcx_write_number(&writer, note->kind, 1);
    fcx_write_number(&writer, note->flags, 2);
    fcx_write_number(&writer, note->id, 8);
    fcx_write_number(&writer, note->tag, 8);
    fcx_write_number(&writer, note->len, 8);
    fcx_write_number(&writer, note->chunk, 8);
    fcx_write_number(&writer, note->credits, 8);
    if (has_shared(note)) {
        fcx_write_number(&writer, shared->id, 8);
        fcx_write_number(&writer, shared->base, 8);
        fcx_write_number(&writer, shared->size, 8);
        fcx_write_number(&writer, shared->offset, 8);
        fcx_write_number(&writer, shared->gpu, 4);
        fcx_write_bytes(&writer, &shared->handle, sizeof(shared->handle));
    }
    return (size_t)(writer.at - bytes);
}

static bool read_shared(struct fcx_reader *reader, uint64_t len, struct fcx_shared *shared)
{
    size_t handle_len;
    shared->id = fcx_read_number(reader, 8);
    shared->base = fcx_read_number(reader, 8);
    shared->size = fcx_read_number(reader, 8);
    shared->offset = fcx_read_number(reader, 8);
    shared->gpu = (uint32_t)fcx_read_number(reader, 4);
    const uint8_t *handle = fcx_read_bytes(reader, &handle_len);
    if (reader->overrun || handle_len != sizeof(shared->handle))
        return false;
    memcpy(&shared->handle, handle, handle_len);
    return shared->offset <= shared->size && len <= shared->size - shared->offset;
}

const char *fcx_note_decode(const void *bytes, size_t len, struct fcx_note *note)
{
    struct fcx_reader reader = {.at = bytes, .end = (const uint8_t *)bytes + len};
    if (fcx_read_number(&reader, 1) != FCX_NOTE_VERSION)
        return "it speaks another version of the protocol for FABCTX_DEVICE; run one release of "
               "fabctx on all ranks";
    uint64_t kind = fcx_read_number(&reader, 1);
    *note = (struct fcx_note){.kind = (enum fcx_note_kind)kind};
    note->flags = (unsigned)fcx_read_number(&reader, 2);
    note->id = fcx_read_number(&reader, 8);
    note->tag = fcx_read_number(&reader, 8);
    note->len = fcx_read_number(&reader, 8);
    note->chunk = fcx_read_number(&reader, 8);
    note->credits = fcx_read_number(&reader, 8);

    bool sound = !reader.overrun && kind >= FCX_NOTE_OFFER && kind <= FCX_NOTE_VERDICT;
    if (kind == FCX_NOTE_OFFER || kind == FCX_NOTE_GRANT)
        sound = sound && note->len && note->chunk;
    if (sound && has_shared(note))
        sound = read_shared(&reader, note->len, &note->shared);
    return sound ? NULL : "it sent a malformed control message";
}
