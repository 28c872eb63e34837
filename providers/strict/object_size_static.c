/* The sizes of static variables, from the symbol table in the file of their module. */
#include "object_size.h"

#include "elf_file.h"

enum {
    CACHED_SPANS = 64
};

/* The addresses of a variable, or of a whole segment if that has no symbols. */
struct span {
    uintptr_t start, end;
};

struct search {
    uintptr_t address;
    struct dl_phdr_info module;
    struct span segment;
};

static int find_segment(struct dl_phdr_info *module, size_t size, void *argument)
{
    struct search *search = argument;

    (void)size;
    for (size_t i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        uintptr_t start = module->dlpi_addr + segment->p_vaddr;

        if (segment->p_type == PT_LOAD && search->address - start < segment->p_memsz) {
            search->module = *module;
            search->segment = (struct span){start, start + segment->p_memsz};
            return 1;
        }
    }
    return 0;
}

static const ElfW(Sym) * symbol_table(const struct elf_file *file, size_t *count)
{
    const ElfW(Shdr) *sections =
        elf_bytes(file, file->header->e_shoff, file->header->e_shnum * sizeof *sections);

    for (size_t i = 0; sections && i < file->header->e_shnum; i++)
        if (sections[i].sh_type == SHT_SYMTAB) {
            *count = sections[i].sh_size / sizeof(ElfW(Sym));
            return elf_bytes(file, sections[i].sh_offset, sections[i].sh_size);
        }
    return NULL;
}

/* A library may have been built again since it was loaded. */
static bool is_file_of(const struct elf_file *file, const struct dl_phdr_info *module)
{
    size_t count;
    const ElfW(Phdr) *segments = elf_segments(file, &count);

    return segments && count == module->dlpi_phnum &&
           memcmp(segments, module->dlpi_phdr, count * sizeof *segments) == 0;
}

/* Of the variables that hold the address, the one that reaches furthest; or else the segment. */
static struct span find_variable(const struct search *search)
{
    const char *path = *search->module.dlpi_name ? search->module.dlpi_name : "/proc/self/exe";
    struct span found = {0};
    struct elf_file file;
    size_t count = 0;

    if (!elf_open(&file, path))
        return search->segment;
    const ElfW(Sym) *symbols =
        is_file_of(&file, &search->module) ? symbol_table(&file, &count) : NULL;
    for (size_t i = 0; symbols && i < count; i++) {
        uintptr_t start = search->module.dlpi_addr + symbols[i].st_value;

        if (ELF64_ST_TYPE(symbols[i].st_info) == STT_OBJECT &&
            search->address - start < symbols[i].st_size && start + symbols[i].st_size > found.end)
            found = (struct span){start, start + symbols[i].st_size};
    }
    elf_close(&file);
    return found.end ? found : search->segment;
}

size_t object_size_in_static(uintptr_t address, size_t wanted)
{
    static struct span cache[CACHED_SPANS];
    static size_t lookups;
    struct search search = {.address = address};

    for (size_t i = 0; i < CACHED_SPANS; i++)
        if (address >= cache[i].start && address + wanted <= cache[i].end)
            return wanted;
    if (!dl_iterate_phdr(find_segment, &search))
        return wanted;
    struct span variable = find_variable(&search);
    cache[lookups++ % CACHED_SPANS] = variable;
    return variable.end - address < wanted ? variable.end - address : wanted;
}
