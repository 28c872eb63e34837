/* An ELF file of this machine's class, mapped for reading. It may be cut short or corrupt. */
#ifndef STRICT_ELF_FILE_H
#define STRICT_ELF_FILE_H

#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct elf_file {
    const ElfW(Ehdr) * header;
    size_t size;
};

static inline void elf_close(const struct elf_file *file)
{
    munmap((void *)file->header, file->size);
}

static inline bool elf_open(struct elf_file *file, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;

    if (fd < 0)
        return false;
    file->size = fstat(fd, &status) ? 0 : (size_t)status.st_size;
    file->header = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (file->header == MAP_FAILED)
        return false;
    if (file->size >= sizeof *file->header && memcmp(file->header, ELFMAG, SELFMAG) == 0 &&
        file->header->e_phentsize == sizeof(ElfW(Phdr)))
        return true;
    elf_close(file);
    return false;
}

/* Returns NULL unless the file holds all of these bytes. */
static inline const void *elf_bytes(const struct elf_file *file, size_t offset, size_t length)
{
    if (offset > file->size || length > file->size - offset)
        return NULL;
    return (const char *)file->header + offset;
}

static inline const ElfW(Phdr) * elf_segments(const struct elf_file *file, size_t *count)
{
    *count = file->header->e_phnum;
    return elf_bytes(file, file->header->e_phoff, *count * sizeof(ElfW(Phdr)));
}

#endif
