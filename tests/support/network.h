/* A loopback interface that no other test shares. */
#ifndef TESTS_NETWORK_H
#define TESTS_NETWORK_H

/* Moves this thread, and so its later children, to a new network namespace with only `lo`. A rank
 * that connects to the port of a dead peer then cannot reach another test that has since taken the
 * port. Without the right to make namespaces, it does nothing. */
void network_isolate(void);

#endif
