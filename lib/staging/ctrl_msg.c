#include "staging/ctrl_msg.h"

#include "core/blob.h"

#include <string.h>

static bool has_shared(const struct fcx_ctrl_msg *msg)
{
    return msg->kind == FCX_CTRL_OFFER && msg->flags & FCX_CTRL_IPC;
}

size_t fcx_ctrl_encode(const struct fcx_ctrl_msg *msg, uint8_t bytes[FCX_CTRL_MAX])
{
    const struct fcx_ipc_region *shared = &msg->shared;
    struct fcx_writer writer = {bytes, bytes};
    fcx_write_number(&writer, FCX_CTRL_VERSION, 1);
    fcx_write_number(&writer, msg->kind, 1);
    fcx_write_number(&writer, msg->flags, 2);
    fcx_write_number(&writer, msg->id, 8);
    fcx_write_number(&writer, msg->tag, 8);
    fcx_write_number(&writer, msg->len, 8);
    fcx_write_number(&writer, msg->chunk, 8);
    fcx_write_number(&writer, msg->credits, 8);
    if (has_shared(msg)) {
        fcx_write_number(&writer, shared->id, 8);
        fcx_write_number(&writer, shared->base, 8);
        fcx_write_number(&writer, shared->size, 8);
        fcx_write_number(&writer, shared->offset, 8);
        fcx_write_number(&writer, shared->gpu, 4);
        fcx_write_bytes(&writer, &shared->handle, sizeof(shared->handle));
    }
    return (size_t)(writer.at - bytes);
}

static bool read_shared(struct fcx_reader *reader, uint64_t len, struct fcx_ipc_region *shared)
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

const char *fcx_ctrl_decode(const void *bytes, size_t len, struct fcx_ctrl_msg *msg)
{
    struct fcx_reader reader = {.at = bytes, .end = (const uint8_t *)bytes + len};
    if (fcx_read_number(&reader, 1) != FCX_CTRL_VERSION)
        return "it speaks another version of the protocol for FABCTX_DEVICE; run one release of "
               "fabctx on all ranks";
    uint64_t kind = fcx_read_number(&reader, 1);
    *msg = (struct fcx_ctrl_msg){.kind = (enum fcx_ctrl_kind)kind};
    msg->flags = (unsigned)fcx_read_number(&reader, 2);
    msg->id = fcx_read_number(&reader, 8);
    msg->tag = fcx_read_number(&reader, 8);
    msg->len = fcx_read_number(&reader, 8);
    msg->chunk = fcx_read_number(&reader, 8);
    msg->credits = fcx_read_number(&reader, 8);

    bool valid = !reader.overrun && kind >= FCX_CTRL_OFFER && kind <= FCX_CTRL_SENDER_ACK;
    if (kind == FCX_CTRL_OFFER || kind == FCX_CTRL_GRANT)
        valid = valid && msg->len && msg->chunk;
    if (valid && has_shared(msg))
        valid = read_shared(&reader, msg->len, &msg->shared);
    return valid ? NULL : "it sent a malformed control message";
}
