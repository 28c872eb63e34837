/* Simulated device memory. The program declares its ranges in DEVICE_VARIABLE, and this module owns
 * the parsed list. The CPU cannot access those ranges, so the provider is given an alias: a second
 * mapping of the same memory, `distance` bytes higher. */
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

/* Reads the variable again. It does nothing unless --mr-mode has hmem. */
void device_read_ranges(void);
/* Fills in the device that holds `address`; for host memory, zeroes it and returns false. */
bool device_find(const void *address, struct device *device);
/* Turns an alias back into its device pointer, and returns any other address as it is. */
void *device_pointer_of(void *address);

#endif
