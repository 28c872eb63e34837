/* Simulated device memory, which a program declares in DEVICE_VARIABLE. The CPU cannot touch it, so
 * the provider is given an alias that lies a fixed distance above. */
#ifndef STRICT_DEVICE_H
#define STRICT_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DEVICE_VARIABLE "FABCTX_STRICT_DEVICE"

struct device {
    uintptr_t base, length, distance;
    uintptr_t ordinal;
};

/* Does nothing unless the checker claims FI_HMEM. */
void device_read_ranges(void);
/* Fills in the device that holds `address`; for host memory, zeroes it and returns false. */
bool device_find(const void *address, struct device *device);
/* Leads back from an alias, and leaves any other address as it is. */
void *device_pointer_of(void *address);

#endif
