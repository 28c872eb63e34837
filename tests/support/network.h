/* A loopback interface that no other test shares, and hosts on it. */
#ifndef TESTS_NETWORK_H
#define TESTS_NETWORK_H

/* Moves this thread, and so its later children, to a new network namespace with only `lo`. A rank
 * that connects to the port of a dead peer then cannot reach another test that has since taken the
 * port. Without the right to make namespaces, it does nothing. */
void network_isolate(void);

/* Gives this rank a boot id of its own, so that fabctx takes it for a process on another host. */
void pose_as_another_host(void);

#endif
