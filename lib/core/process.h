/* Processes on this host. No provider reports the death of a peer that nothing is in flight to,
 * and psm2 crashes on one, so local peers are looked for directly. */
#ifndef FCX_PROCESS_H
#define FCX_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

/* Equal in two processes exactly when their process ids mean the same. 0 if it is unknown. */
uint64_t fcx_host_id(void);

/* For two such ids that are not 0: whether they stand for one running kernel. */
bool fcx_same_kernel(uint64_t host, uint64_t other);

/* True only if the process has certainly ended, whether or not it has been reaped. */
bool fcx_process_ended(uint32_t pid);

/* Whether the process has our network interfaces and our /dev/shm. False if it is not known. */
bool fcx_process_within_reach(uint32_t pid);

/* A file descriptor that an endpoint holds while it is open, and that local peers find in /proc. It
 * tells a busy endpoint from one that is closed, or whose process id has gone to another. */
struct __attribute__((packed)) fcx_token {
    uint16_t fd; /* 0 if there is none */
    uint8_t serial;
};

enum fcx_token_state {
    FCX_TOKEN_UNKNOWN,
    FCX_TOKEN_HELD,
    FCX_TOKEN_GONE
};

/* Gives none where /proc cannot be trusted. */
struct fcx_token fcx_token_create(uint32_t domain_id);
void fcx_token_destroy(struct fcx_token token);
enum fcx_token_state fcx_token_find(uint32_t pid, uint32_t domain_id, struct fcx_token token);

#endif
