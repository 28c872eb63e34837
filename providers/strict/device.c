#include "device.h"

#include "report.h"

#include <ctype.h>
#include <rdma/fabric.h>
#include <stdlib.h>

enum {
    MAX_DEVICES = 8
};

static struct device devices[MAX_DEVICES];
static size_t device_count;

static bool parse_device(const char **text, struct device *device)
{
    uintptr_t *fields[] = {&device->base, &device->length, &device->distance, &device->ordinal};

    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        char *end;

        if ((i > 0 && *(*text)++ != ':') || !isdigit((unsigned char)**text))
            return false;
        *fields[i] = strtoull(*text, &end, 0);
        *text = end;
    }
    return device->distance >= device->length && device->base + device->distance > device->base;
}

static bool parse_devices(const char *text)
{
    while (device_count < MAX_DEVICES && parse_device(&text, &devices[device_count])) {
        device_count++;
        if (*text != ',')
            return *text == '\0';
        text++;
    }
    return false;
}

void device_read_ranges(void)
{
    const char *text = getenv(DEVICE_VARIABLE);

    if (!(shared->options.mr_mode & FI_MR_HMEM))
        return;
    checker_lock();
    device_count = 0;
    if (text && *text && !parse_devices(text))
        report(CHECK_REGISTRATION, &(struct call_site){.call = DEVICE_VARIABLE}, NULL,
               "'%s' is not a list of up to %d BASE:LENGTH:DISTANCE:ORDINAL, each with its alias "
               "above it",
               text, MAX_DEVICES);
    checker_unlock();
}

bool device_find(const void *address, struct device *device)
{
    *device = (struct device){0};
    checker_lock();
    for (size_t i = 0; i < device_count; i++)
        if ((uintptr_t)address - devices[i].base < devices[i].length)
            *device = devices[i];
    checker_unlock();
    return device->length > 0;
}

void *device_pointer_of(void *address)
{
    checker_lock();
    for (size_t i = 0; i < device_count; i++)
        if ((uintptr_t)address - devices[i].distance - devices[i].base < devices[i].length) {
            address = (char *)address - devices[i].distance;
            break;
        }
    checker_unlock();
    return address;
}
