/* The shared-memory files that providers leave when a process is killed. */
#ifndef TESTS_SHM_FILES_H
#define TESTS_SHM_FILES_H

#include <sys/types.h>

/* Removes the files of the process `pid`, which has ended. */
void shm_files_remove(pid_t pid);

#endif
