/* Streams, copies and events. */
#include "driver.h"

/* When processes share the GPU, a plain host-to-device copy below this size costs 150 us. The same
 * bytes as a 2D copy of two rows take 10 us. The driver treats a 2D copy of one row as plain. */
#define SMALL_COPY ((size_t)32 << 10)

static int stream_create(int gpu, struct fcx_stream *stream)
{
    CUstream handle = NULL;
    CUcontext context = NULL;
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter_gpu(gpu, &scope);
    if (!result)
        result = fcx_cu.cuCtxGetCurrent(&context);
    if (!result)
        result = fcx_cu.cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING);
    *stream = (struct fcx_stream){handle, context};
    return fcx_cuda_finish(&scope, result, "create a stream");
}

static void stream_destroy(const struct fcx_stream *stream)
{
    struct fcx_cuda_scope scope;
    if (fcx_cuda_enter(stream->context, &scope) == CUDA_SUCCESS)
        fcx_cu.cuStreamDestroy_v2(stream->handle);
    fcx_cuda_leave(&scope);
}

static int stream_borrow(void *handle, struct fcx_stream *stream)
{
    CUcontext context;
    CUresult result = fcx_cu.cuStreamGetCtx(handle, &context);
    if (result == CUDA_ERROR_INVALID_CONTEXT)
        return fcx_cu.fail(-EINVAL, "a default stream needs a current CUDA context, and this "
                                    "thread has none; call cudaSetDevice, or create a stream");
    if (result)
        return fcx_cuda_status(result, "look the stream up");

    unsigned capture = CU_STREAM_CAPTURE_STATUS_NONE;
    struct fcx_cuda_scope scope;
    result = fcx_cuda_enter(context, &scope);
    if (!result)
        result = fcx_cu.cuStreamIsCapturing(handle, &capture);
    fcx_cuda_leave(&scope);
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE || result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return fcx_cu.fail(-EINVAL, "the stream is being captured into a graph, and a message "
                                    "cannot be replayed; post it outside the capture");
    *stream = (struct fcx_stream){handle, context};
    return fcx_cuda_status(result, "look the stream up");
}

static CUresult copy_two_rows(CUstream stream, char *to, const char *from, size_t width)
{
    const CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                                .srcHost = from,
                                .srcPitch = width,
                                .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                .dstDevice = (uintptr_t)to,
                                .dstPitch = width,
                                .WidthInBytes = width,
                                .Height = 2};
    return fcx_cu.cuMemcpy2DAsync_v2(&rows, stream);
}

/* An odd last byte goes in a second copy, together with the byte before it. */
static CUresult copy_pitched(CUstream stream, char *to, const char *from, size_t len)
{
    CUresult result = copy_two_rows(stream, to, from, len / 2);
    if (!result && len % 2)
        result = copy_two_rows(stream, to + len - 2, from + len - 2, 1);
    return result;
}

static int copy(const struct fcx_stream *stream, void *to, const void *from, size_t len,
                enum fcx_direction direction)
{
    if (len == 0)
        return 0;
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter(stream->context, &scope);
    if (!result)
        result = direction == FCX_FROM_HOST && len > 1 && len < SMALL_COPY
                     ? copy_pitched(stream->handle, to, from, len)
                     : fcx_cu.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, len, stream->handle);
    return fcx_cuda_finish(&scope, result, "queue a copy");
}

static int write_word(const struct fcx_stream *stream, uint32_t *word, uint32_t value)
{
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter(stream->context, &scope);
    if (!result)
        result = fcx_cu.cuStreamWriteValue32_v2(stream->handle, (uintptr_t)word, value, 0);
    return fcx_cuda_finish(&scope, result, "queue the write of a word");
}

static int await_word(const struct fcx_stream *stream, uint32_t *word, uint32_t value)
{
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter(stream->context, &scope);
    if (!result)
        result = fcx_cu.cuStreamWaitValue32_v2(stream->handle, (uintptr_t)word, value,
                                               CU_STREAM_WAIT_VALUE_GEQ);
    return fcx_cuda_finish(&scope, result, "queue a wait for a word");
}

static int event_create(const struct fcx_stream *stream, struct fcx_event *event)
{
    CUevent handle = NULL;
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter(stream->context, &scope);
    if (!result)
        result = fcx_cu.cuEventCreate(&handle, CU_EVENT_DISABLE_TIMING);
    *event = (struct fcx_event){handle, stream->context};
    return fcx_cuda_finish(&scope, result, "create an event");
}

static void event_destroy(const struct fcx_event *event)
{
    struct fcx_cuda_scope scope;
    if (fcx_cuda_enter(event->context, &scope) == CUDA_SUCCESS)
        fcx_cu.cuEventDestroy_v2(event->handle);
    fcx_cuda_leave(&scope);
}

static int event_record(const struct fcx_event *event, const struct fcx_stream *stream)
{
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter(stream->context, &scope);
    if (!result)
        result = fcx_cu.cuEventRecord(event->handle, stream->handle);
    return fcx_cuda_finish(&scope, result, "record an event");
}

static int event_poll(const struct fcx_event *event)
{
    struct fcx_cuda_scope scope;
    CUresult result = fcx_cuda_enter(event->context, &scope);
    if (!result)
        result = fcx_cu.cuEventQuery(event->handle);
    fcx_cuda_leave(&scope);
    return result == CUDA_ERROR_NOT_READY ? -EAGAIN
                                          : fcx_cuda_status(result, "run a stream's work");
}

void fcx_cuda_stream_slots(struct fcx_device *device)
{
    device->stream_create = stream_create;
    device->stream_destroy = stream_destroy;
    device->stream_borrow = stream_borrow;
    device->copy = copy;
    device->write_word = write_word;
    device->await_word = await_word;
    device->event_create = event_create;
    device->event_destroy = event_destroy;
    device->event_record = event_record;
    device->event_poll = event_poll;
}
