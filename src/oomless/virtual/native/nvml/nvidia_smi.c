// nvidia-smi for the virtual cards: the table, -L, -q, and the CSV queries that scripts use to pick a card.
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>

#include "nvml/nvml.h"

#define VALUE_SIZE 256
#define RULE "+-----------------------------------------------------------------------------------------+\n"

static bool chosen[MAX_CARDS], with_header = true, with_units = true;

static uint64_t total_mib(int card) { return ledger->cards[card].capacity / MIB; }
static uint64_t free_mib(int card) { return free_bytes(card) / MIB; }
static uint64_t used_mib(int card) { return (ledger->cards[card].capacity - free_bytes(card)) / MIB; }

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
static bool number_of(const char *field, int card, const Holding *holding, uint64_t *number) {
    if (is_among(field, " index ")) *number = card;
    else if (is_among(field, " count ")) *number = ledger->card_count;
    else if (is_among(field, " memory.total ")) *number = total_mib(card);
    else if (is_among(field, " memory.used ")) *number = used_mib(card);
    else if (is_among(field, " memory.free ")) *number = free_mib(card);
    else if (is_among(field, " memory.reserved temperature.gpu power.draw fan.speed ")) *number = 0;
    else if (starts_with(field, "utilization.")) *number = 0;
    else if (starts_with(field, "clocks.")) *number = 1500;
    else if (holding && is_among(field, " pid ")) *number = holding->pid;
    else if (holding && is_among(field, " used_memory used_gpu_memory ")) *number = held_bytes(holding) / MIB;
    else return false;
    return true;
}

static void print_value(const char *field, int card, const Holding *holding) {
    const Card *facts = &ledger->cards[card];
    char text[VALUE_SIZE] = "[N/A]";
    uint64_t number;
    if (number_of(field, card, holding, &number)) {
        printf("%" PRIu64, number);
        if (with_units && unit_of(field)) printf(" %s", unit_of(field));
        return;
    }
    if (holding && is_among(field, " name process_name ")) process_name(holding->pid, text, sizeof text);
    else if (is_among(field, " name gpu_name ")) strcpy(text, facts->name);
    else if (is_among(field, " uuid gpu_uuid ")) card_uuid_text(card, text);
    else if (is_among(field, " pci.bus_id gpu_bus_id ")) card_pci_address(card, text);
    else if (is_among(field, " driver_version ")) strcpy(text, DRIVER_RELEASE);
    else if (is_among(field, " compute_mode ")) strcpy(text, "Default");
    else if (is_among(field, " compute_cap ")) sprintf(text, "%d.%d", facts->capability / 10, facts->capability % 10);
    fputs(text, stdout);
}

// One line of CSV, or its header when `card` is negative.
static void print_row(const char *fields, int card, const Holding *holding) {
    char *copy = strdup(fields), *rest = copy;
    const char *separator = "";
    for (char *field; (field = strtok_r(rest, ", ", &rest)); separator = ", ") {
        fputs(separator, stdout);
        if (card >= 0) print_value(field, card, holding);
        else if (unit_of(field)) printf("%s [%s]", field, unit_of(field));
        else fputs(field, stdout);
    }
    putchar('\n');
    free(copy);
}

static bool is_shown(const Holding *holding) { return chosen[holding->card] && is_live(holding); }

static void print_query(const char *fields, bool of_processes) {
    if (with_header) print_row(fields, -1, NULL);
    for (uint32_t card = 0; !of_processes && card < ledger->card_count; card++) {
        if (chosen[card]) print_row(fields, card, NULL);
    }
    for (uint32_t i = 0; of_processes && i < ledger->holding_count; i++) {
        if (is_shown(&ledger->holdings[i])) print_row(fields, ledger->holdings[i].card, &ledger->holdings[i]);
    }
}

static void print_list_entry(int card) {
    char uuid[41];
    card_uuid_text(card, uuid);
    printf("GPU %d: %s (UUID: %s)\n", card, ledger->cards[card].name, uuid);
}

static void print_details(int card) {
    char address[32];
    card_pci_address(card, address);
    printf("GPU %s\n    FB Memory Usage\n", address);
    printf("        %-34s: %" PRIu64 " MiB\n", "Total", total_mib(card));
    printf("        %-34s: 0 MiB\n", "Reserved");
    printf("        %-34s: %" PRIu64 " MiB\n", "Used", used_mib(card));
    printf("        %-34s: %" PRIu64 " MiB\n", "Free", free_mib(card));
    printf("    %-38s: %s\n\n", "Product Name", ledger->cards[card].name);
}

static void print_table_entry(int card) {
    char address[32];
    card_pci_address(card, address);
    printf("| %3d  %-34.34s | %22s | %20s |\n", card, ledger->cards[card].name, address, "");
    printf("| %39s | %7" PRIu64 "MiB / %6" PRIu64 "MiB | %7s %12s |\n" RULE, "", used_mib(card), total_mib(card), "0%",
           "Default");
}

static void for_chosen_cards(void (*print)(int)) {
    for (uint32_t card = 0; card < ledger->card_count; card++) {
        if (chosen[card]) print(card);
    }
}

static void print_table(void) {
    printf(RULE "| %-87s |\n" RULE,
           "NVIDIA-SMI " DRIVER_RELEASE " (oomless)    Driver Version: " DRIVER_RELEASE "    CUDA Version: 13.0");
    printf("| %-39s | %22s | %20s |\n", "GPU  Name", "Bus-Id", "");
    printf("| %39s | %22s | %20s |\n" RULE, "", "Memory-Usage", "GPU-Util  Compute M.");
    for_chosen_cards(print_table_entry);
    printf("\n" RULE "| %-87s |\n| %4s %9s   %-53s %16s |\n" RULE, "Processes:", "GPU", "PID", "Process name",
           "GPU Memory");
    for (uint32_t i = 0; i < ledger->holding_count; i++) {
        const Holding *holding = &ledger->holdings[i];
        char name[VALUE_SIZE] = "";
        if (!is_shown(holding)) continue;
        process_name(holding->pid, name, sizeof name);
        printf("| %4d %9d   %-53.53s %13" PRIu64 "MiB |\n", holding->card, holding->pid, name,
               held_bytes(holding) / MIB);
    }
    fputs(RULE, stdout);
}

static bool choose_cards(char *ids) {
    for (uint32_t card = 0; card < ledger->card_count; card++) chosen[card] = !ids;
    for (char *id; ids && (id = strtok_r(ids, ",", &ids));) {
        long card = strchr(id, ':') ? card_at_pci_address(id) : card_with_uuid(id);
        if (strspn(id, "0123456789") == strlen(id)) card = strtol(id, NULL, 10);
        if (card < 0 || card >= ledger->card_count) return false;
        chosen[card] = true;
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
    if (!choose_cards(ids)) return fail(6, "No devices were found");
    if (action == 'L') for_chosen_cards(print_list_entry);
    else if (action == 'q') for_chosen_cards(print_details);
    else if (action) print_query(fields, action == 'a');
    else print_table();
    return 0;
}
