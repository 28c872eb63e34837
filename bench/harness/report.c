#include "harness/report.h"

#include "core/quote.h"
#include "harness/launcher.h"

#include <fabctx/base.h>

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COLUMNS_MAX 32
#define COLUMN_GAP 2
#define TERMINAL_WIDTH 80
#define CLEAR_LINE "\r\033[K"

/* Every row begins with these columns, which stay empty if it has no fabric. */
enum {
    FABRIC_PROVIDER,
    FABRIC_STACK,
    FABRIC_NIC,
    FABRIC_LIBRARY,
    FABRIC_MEDIUM,
    FABRIC_COLUMNS
};

struct row {
    struct row *next;
    struct cell cells[COLUMNS_MAX];
};

static const struct layout *layout;
static struct column columns[COLUMNS_MAX] = {
    {.key = "provider"}, {.key = "stack"}, {.key = "nic"}, {.key = "library"}, {.key = "medium"}};
static size_t first_column, column_end;
static struct row *rows, **rows_end = &rows;
static bool failed, progress_shown;

void report_begin(const struct layout *chosen)
{
    layout = chosen;
    memcpy(columns + FABRIC_COLUMNS, layout->columns, layout->count * sizeof(*columns));
    column_end = FABRIC_COLUMNS + layout->count;
}

void report_row(const struct fabric_info *fabric, const struct cell *cells)
{
    struct row *row = allocate(1, sizeof(*row));
    first_column = fabric ? 0 : FABRIC_COLUMNS;
    if (fabric) {
        const char *texts[] = {fabric->provider, fabric->stack, fabric->nic, fabric->version,
                               fabric->medium};
        for (size_t i = 0; i < FABRIC_COLUMNS; i++)
            row->cells[i].text = texts[i];
    }
    memcpy(row->cells + FABRIC_COLUMNS, cells, layout->count * sizeof(*cells));
    for (size_t i = 0; i < column_end; i++)
        if (row->cells[i].text)
            row->cells[i].text = strdup(row->cells[i].text);
    *rows_end = row;
    rows_end = &row->next;
}

void report_failure(void)
{
    failed = true;
}

void report_progress(const char *format, ...)
{
    if (launcher.rank || !isatty(STDERR_FILENO))
        return;
    char line[TERMINAL_WIDTH];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    fprintf(stderr, CLEAR_LINE "%s", line);
    progress_shown = true;
}

static bool is_text(size_t column)
{
    return columns[column].kind == COLUMN_TEXT || columns[column].kind == COLUMN_REMARK;
}

static bool has_value(const struct row *row, size_t column)
{
    const struct cell *cell = &row->cells[column];
    return is_text(column) ? cell->text != NULL : isfinite(cell->number);
}

/* ---- The table */

/* Takes the next unit if that is exact, or if it leaves at least 2,048 and so rounds little. */
static void format_bytes(double bytes, char *text, size_t capacity)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && (fmod(bytes, 1024) == 0 || bytes >= 1 << 21); unit++)
        bytes = round(bytes / 1024);
    snprintf(text, capacity, "%.0f %s", bytes, units[unit]);
}

static const char *table_text(const struct row *row, size_t column, char text[NAME_SIZE])
{
    if (!row)
        return columns[column].title;
    if (!has_value(row, column))
        return "";
    if (is_text(column))
        return row->cells[column].text;
    double number = row->cells[column].number, size = fabs(number);
    /* About four significant digits. */
    int decimals = size >= 1000 || number == floor(number) ? 0
                   : size >= 100                           ? 1
                   : size >= 10                            ? 2
                                                           : 3;
    if (columns[column].kind == COLUMN_BYTES)
        format_bytes(number, text, NAME_SIZE);
    else
        snprintf(text, NAME_SIZE, "%.*f", decimals, number);
    return text;
}

/* A NULL row writes the titles. Padding is written only before text, so no line ends in a blank. */
static void write_table_line(const struct row *row, const int *widths)
{
    char buffer[NAME_SIZE];
    int blanks = first_column ? 0 : COLUMN_GAP, after_value = 0;
    for (size_t i = FABRIC_COLUMNS; i < column_end; i++) {
        if (row && columns[i].kind == COLUMN_REMARK && has_value(row, i))
            printf("%*s%s: %s", after_value, "", columns[i].title, row->cells[i].text);
        if (!widths[i])
            continue;
        const char *text = table_text(row, i, buffer);
        int padding = widths[i] - (int)strlen(text);
        bool left = columns[i].kind == COLUMN_TEXT;
        if (*text) {
            printf("%*s%s", blanks + (left ? 0 : padding), "", text);
            blanks = after_value = left ? padding + COLUMN_GAP : COLUMN_GAP;
        } else {
            blanks += padding + COLUMN_GAP;
        }
    }
    putchar('\n');
}

static bool same_fabric(const struct row *a, const struct row *b)
{
    for (size_t i = first_column; i < FABRIC_COLUMNS; i++)
        if (strcmp(a->cells[i].text, b->cells[i].text) != 0)
            return false;
    return true;
}

static void write_table(void)
{
    int widths[COLUMNS_MAX] = {0};
    char buffer[NAME_SIZE];
    for (const struct row *row = rows; row; row = row->next) {
        for (size_t i = FABRIC_COLUMNS; i < column_end; i++) {
            if (!columns[i].title || columns[i].kind == COLUMN_REMARK || !has_value(row, i))
                continue;
            size_t cell = strlen(table_text(row, i, buffer)), title = strlen(columns[i].title);
            widths[i] = (int)fmax(widths[i], (double)(cell > title ? cell : title));
        }
    }
    for (const struct row *row = rows, *last = NULL; row; last = row, row = row->next) {
        const struct cell *fabric = row->cells;
        if (!last || !same_fabric(last, row)) {
            if (!first_column)
                printf("%s%s: %s on %s, %s, over %s\n", last ? "\n" : "",
                       fabric[FABRIC_PROVIDER].text, fabric[FABRIC_STACK].text,
                       fabric[FABRIC_NIC].text, fabric[FABRIC_LIBRARY].text,
                       fabric[FABRIC_MEDIUM].text);
            write_table_line(NULL, widths);
        }
        write_table_line(row, widths);
    }
    if (rows && layout->legend)
        printf("\n%s\n", layout->legend);
}

/* ---- JSON and CSV */

static void write_json_text(const char *text)
{
    fcx_write_quoted(stdout, text);
}

static void write_csv_text(const char *text)
{
    putchar('"');
    if (*text && strchr("=+-@\t\r", *text)) /* a spreadsheet would take it for a formula */
        putchar('\'');
    for (; *text; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
    putchar('"');
}

static void write_value(const struct row *row, size_t column, void (*write_text)(const char *),
                        const char *none)
{
    double number = row->cells[column].number;
    if (!has_value(row, column))
        fputs(none, stdout);
    else if (is_text(column))
        write_text(row->cells[column].text);
    else
        printf(number == floor(number) ? "%.0f" : "%.6g", number);
}

static void write_json(const char *error)
{
    printf("{\n  \"format_version\": %d,\n  \"fabctx\": \"%s\",\n  \"ok\": %s,\n",
           REPORT_FORMAT_VERSION, fabctx_version(), failed ? "false" : "true");
    if (error) {
        fputs("  \"error\": ", stdout);
        write_json_text(error);
        fputs(",\n", stdout);
    }
    fputs("  \"rows\": [", stdout);
    for (const struct row *row = rows; row; row = row->next) {
        for (size_t i = first_column; i < column_end; i++) {
            printf("%s\"%s\": ", i == first_column ? "\n    {" : ", ", columns[i].key);
            write_value(row, i, write_json_text, "null");
        }
        fputs(row->next ? "}," : "}\n  ", stdout);
    }
    puts("]\n}");
}

static void write_csv(void)
{
    for (size_t i = first_column; i < column_end; i++)
        printf("%s%c", columns[i].key, i + 1 < column_end ? ',' : '\n');
    for (const struct row *row = rows; row; row = row->next) {
        for (size_t i = first_column; i < column_end; i++) {
            write_value(row, i, write_csv_text, "");
            putchar(i + 1 < column_end ? ',' : '\n');
        }
    }
}

int report_end(const char *error)
{
    failed |= error != NULL;
    if (progress_shown)
        fputs(CLEAR_LINE, stderr);
    if (layout && launcher.rank == 0) {
        if (settings.format == FORMAT_JSON)
            write_json(error);
        else if (settings.format == FORMAT_CSV)
            write_csv();
        else
            write_table();
    }
    if (fflush(stdout) || ferror(stdout)) {
        fprintf(stderr, PROGRAM ": cannot write the report: %s\n", strerror(errno));
        failed = true;
    }
    if (error)
        fprintf(stderr, PROGRAM ": %s\n", error);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
