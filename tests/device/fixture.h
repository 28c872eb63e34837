/* The CUDA back end by itself, through its vtable. */
#ifndef TESTS_DEVICE_FIXTURE_H
#define TESTS_DEVICE_FIXTURE_H

#include "core/clock.h"
#include "core/error.h"
#include "device.h"
#include "gpu/gpu.h"

#include <criterion/criterion.h>
#include <fabctx/base.h>
#include <sched.h>
#include <string.h>

#define DEVICE_TEST(name, ...) Test(device, name, .timeout = 90, ##__VA_ARGS__)

#define ASSERT_OK(call) cr_assert_eq(call, 0, "%s: %s", #call, fabctx_last_error())
#define ASSERT_FAILS(call, status, words)                                                          \
    do {                                                                                           \
        cr_assert_eq(call, status, "%s: %s", #call, fabctx_last_error());                          \
        cr_assert(strstr(fabctx_last_error(), words), "%s", fabctx_last_error());                  \
    } while (0)

static inline const struct fcx_device *open_device(void)
{
    const struct fcx_device *device;
    ASSERT_OK(fcx_device_open(fcx_describe, &device));
    return device;
}

static inline struct fcx_memory classify(const void *addr, size_t len)
{
    struct fcx_memory memory;
    ASSERT_OK(open_device()->classify(addr, len, &memory));
    return memory;
}

static inline void finish_stream(const struct fcx_stream *stream)
{
    const struct fcx_device *device = open_device();
    struct fcx_event event;
    int status;

    ASSERT_OK(device->event_create(stream, &event));
    ASSERT_OK(device->event_record(&event, stream));
    while ((status = device->event_poll(&event)) == -EAGAIN)
        sched_yield();
    ASSERT_OK(status);
    device->event_destroy(&event);
}

#endif
