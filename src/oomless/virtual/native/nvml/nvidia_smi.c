// nvidia-smi for the virtual gpus: the table, -L, -q, and the CSV queries that scripts use to pick a gpu.
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>

#include "nvml/nvml.h"

#define VALUE_SIZE 256
#define RULE "+-----------------------------------------------------------------------------------------+\n"

static bool chosen[MAX_GPUS], with_header = true, with_units = true;

static uint64_t told_mib(uint64_t bytes) {
    ledger->was_measured = true;
    return bytes / MIB;
}

static uint64_t total_mib(int gpu) { return told_mib(ledger->gpus[gpu].capacity); }
static uint64_t free_mib(int gpu) { return told_mib(free_bytes(gpu)); }
static uint64_t used_mib(int gpu) { return told_mib(ledger->gpus[gpu].capacity - free_bytes(gpu)); }

static bool is_among(const char *word, const char *words) {
    char padded[VALUE_SIZE];
    snprintf(padded, sizeof padded, " %s ", word);
    return strstr(words, padded);
}

static bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

static const char *unit_of(const char *field) {
    if (starts_with(field, "memory.") || is_among(field, " used_memory used_gpu_memory ")) return "MiB";
    if (starts_with(field, "utilization.") || strcmp(field, "fan.speed") == 0) return "%";
    if (starts_with(field, "clocks.")) return "MHz";
    return starts_with(field, "power.") ? "W" : NULL;
}

// The value of a field that is a number. False for any other field.
static bool number_of(const char *field, int gpu, const Holding *holding, uint64_t *number) {
    if (is_among(field, " index ")) *number = gpu;
    else if (is_among(field, " count ")) *number = ledger->gpu_count;
    else if (is_among(field, " memory.total ")) *number = total_mib(gpu);
    else if (is_among(field, " memory.used ")) *number = used_mib(gpu);
    else if (is_among(field, " memory.free ")) *number = free_mib(gpu);
    else if (is_among(field, " memory.reserved temperature.gpu power.draw fan.speed ")) *number = 0;
    else if (starts_with(field, "utilization.")) *number = 0;
    else if (starts_with(field, "clocks.")) *number = 1500;
    else if (holding && is_among(field, " pid ")) *number = holding->pid;
    else if (holding && is_among(field, " used_memory used_gpu_memory ")) *number = held_bytes(holding) / MIB;
    else return false;
    return true;
}

static void print_value(const char *field, int gpu, const Holding *holding) {
    const Gpu *facts = &ledger->gpus[gpu];
    char text[VALUE_SIZE] = "[N/A]";
    uint64_t number;
    if (number_of(field, gpu, holding, &number)) {
        printf("%" PRIu64, number);
        if (with_units && unit_of(field)) printf(" %s", unit_of(field));
        return;
    }
    if (holding && is_among(field, " name process_name ")) process_name(holding->pid, text, sizeof text);
    else if (is_among(field, " name gpu_name ")) strcpy(text, facts->name);
    else if (is_among(field, " uuid gpu_uuid ")) gpu_uuid_text(gpu, text);
    else if (is_among(field, " pci.bus_id gpu_bus_id ")) gpu_pci_address(gpu, text);
    else if (is_among(field, " driver_version ")) strcpy(text, DRIVER_RELEASE);
    else if (is_among(field, " compute_mode ")) strcpy(text, "Default");
    else if (is_among(field, " compute_cap ")) sprintf(text, "%d.%d", facts->capability / 10, facts->capability % 10);
    fputs(text, stdout);
}

// One line of CSV, or its header when `gpu` is negative.
static void print_row(const char *fields, int gpu, const Holding *holding) {
    char *copy = strdup(fields), *rest = copy;
    const char *separator = "";
    for (char *field; (field = strtok_r(rest, ", ", &rest)); separator = ", ") {
        fputs(separator, stdout);
        if (gpu >= 0) print_value(field, gpu, holding);
        else if (unit_of(field)) printf("%s [%s]", field, unit_of(field));
        else fputs(field, stdout);
    }
    putchar('\n');
    free(copy);
}

static bool is_shown(const Holding *holding) { return chosen[holding->gpu] && is_live(holding); }

static void print_query(const char *fields, bool of_processes) {
    if (with_header) print_row(fields, -1, NULL);
    for (uint32_t gpu = 0; !of_processes && gpu < ledger->gpu_count; gpu++) {
        if (chosen[gpu]) print_row(fields, gpu, NULL);
    }
    for (uint32_t i = 0; of_processes && i < ledger->holding_count; i++) {
        if (is_shown(&ledger->holdings[i])) print_row(fields, ledger->holdings[i].gpu, &ledger->holdings[i]);
    }
}

static void print_list_entry(int gpu) {
    char uuid[41];
    gpu_uuid_text(gpu, uuid);
    printf("GPU %d: %s (UUID: %s)\n", gpu, ledger->gpus[gpu].name, uuid);
}

static void print_details(int gpu) {
    char address[32];
    gpu_pci_address(gpu, address);
    printf("GPU %s\n    FB Memory Usage\n", address);
    printf("        %-34s: %" PRIu64 " MiB\n", "Total", total_mib(gpu));
    printf("        %-34s: 0 MiB\n", "Reserved");
    printf("        %-34s: %" PRIu64 " MiB\n", "Used", used_mib(gpu));
    printf("        %-34s: %" PRIu64 " MiB\n", "Free", free_mib(gpu));
    printf("    %-38s: %s\n\n", "Product Name", ledger->gpus[gpu].name);
}

static void print_table_entry(int gpu) {
    char address[32];
    gpu_pci_address(gpu, address);
    printf("| %3d  %-34.34s | %22s | %20s |\n", gpu, ledger->gpus[gpu].name, address, "");
    printf("| %39s | %7" PRIu64 "MiB / %6" PRIu64 "MiB | %7s %12s |\n" RULE, "", used_mib(gpu), total_mib(gpu), "0%",
           "Default");
}

static void for_chosen_gpus(void (*print)(int)) {
    for (uint32_t gpu = 0; gpu < ledger->gpu_count; gpu++) {
        if (chosen[gpu]) print(gpu);
    }
}

static void print_table(void) {
    printf(RULE "| %-87s |\n" RULE,
           "NVIDIA-SMI " DRIVER_RELEASE " (oomless)    Driver Version: " DRIVER_RELEASE "    CUDA Version: 13.0");
    printf("| %-39s | %22s | %20s |\n", "GPU  Name", "Bus-Id", "");
    printf("| %39s | %22s | %20s |\n" RULE, "", "Memory-Usage", "GPU-Util  Compute M.");
    for_chosen_gpus(print_table_entry);
    printf("\n" RULE "| %-87s |\n| %4s %9s   %-53s %16s |\n" RULE, "Processes:", "GPU", "PID", "Process name",
           "GPU Memory");
    for (uint32_t i = 0; i < ledger->holding_count; i++) {
        const Holding *holding = &ledger->holdings[i];
        char name[VALUE_SIZE] = "";
        if (!is_shown(holding)) continue;
        process_name(holding->pid, name, sizeof name);
        printf("| %4d %9d   %-53.53s %13" PRIu64 "MiB |\n", holding->gpu, holding->pid, name,
               held_bytes(holding) / MIB);
    }
    fputs(RULE, stdout);
}

static bool choose_gpus(char *ids) {
    for (uint32_t gpu = 0; gpu < ledger->gpu_count; gpu++) chosen[gpu] = !ids;
    for (char *id; ids && (id = strtok_r(ids, ",", &ids));) {
        long gpu = strchr(id, ':') ? gpu_at_pci_address(id) : gpu_with_uuid(id);
        if (strspn(id, "0123456789") == strlen(id)) gpu = strtol(id, NULL, 10);
        if (gpu < 0 || gpu >= ledger->gpu_count) return false;
        chosen[gpu] = true;
    }
    return true;
}

static int fail(int status, const char *message) {
    fprintf(stderr, "%s\n", message);
    return status;
}

int main(int count, char **arguments) {
    static const struct option OPTIONS[] = {
        {"query-gpu", required_argument, NULL, 'g'}, {"query-compute-apps", required_argument, NULL, 'a'},
        {"format", required_argument, NULL, 'f'},    {"id", required_argument, NULL, 'i'},
        {"display", required_argument, NULL, 'd'},   {"list-gpus", no_argument, NULL, 'L'},
        {"query", no_argument, NULL, 'q'},           {0},
    };
    const char *usage = "The virtual nvidia-smi knows -L, -q, -i, --query-gpu, --query-compute-apps and --format.";
    char *fields = NULL, *ids = NULL;
    int action = 0;
    for (int option; (option = getopt_long(count, arguments, "Lqi:d:", OPTIONS, NULL)) != -1;) {
        if (option == '?') return fail(2, usage);
        if (strchr("gaLq", option)) action = option;
        if (strchr("ga", option)) fields = optarg;
        if (option == 'i') ids = optarg;
        if (option == 'f') with_header = !strstr(optarg, "noheader"), with_units = !strstr(optarg, "nounits");
    }
    if (optind < count) return fail(2, usage);
    if (!open_ledger()) return fail(9, "This nvidia-smi works only inside an oomless rehearsal.");
    if (!choose_gpus(ids)) return fail(6, "No devices were found");
    if (action == 'L') for_chosen_gpus(print_list_entry);
    else if (action == 'q') for_chosen_gpus(print_details);
    else if (action) print_query(fields, action == 'a');
    else print_table();
    return 0;
}
