#include "addresses.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { DNS_PORT = 53, LARGEST_LIST = 1 << 16 };

unsigned port_of(const struct sockaddr_storage *address) {
    return ntohs(((const struct sockaddr_in *)address)->sin_port); /* at the same offset in IPv6 */
}

static bool is_loopback(const struct sockaddr_storage *address) {
    const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
    if (address->ss_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(six))
        return IN6_IS_ADDR_LOOPBACK(six) || IN6_IS_ADDR_UNSPECIFIED(six);
    uint32_t four = ntohl(address->ss_family == AF_INET6 ? six->s6_addr32[3]
                                                         : ((const struct sockaddr_in *)address)->sin_addr.s_addr);
    return four >> 24 == IN_LOOPBACKNET || four == INADDR_ANY;
}

bool stays_local(const struct settings *settings, const struct sockaddr_storage *address) {
    if (!settings->refusals || (address->ss_family != AF_INET && address->ss_family != AF_INET6)) return true;
    for (size_t i = 0; i < settings->closed_ports.count; i++)
        if (port_of(address) == strtoul(settings->closed_ports.items[i], NULL, 10)) return false;
    return port_of(address) != DNS_PORT && is_loopback(address);
}

bool move_port(const struct settings *settings, struct sockaddr_storage *address, bool back) {
    if (address->ss_family != AF_INET && address->ss_family != AF_INET6) return false;
    for (size_t i = 0; i < settings->moved_ports.count; i++) {
        char *rest;
        unsigned long asked = strtoul(settings->moved_ports.items[i], &rest, 10), given = strtoul(rest, NULL, 10);
        if (port_of(address) != (back ? given : asked)) continue;
        ((struct sockaddr_in *)address)->sin_port = htons(back ? asked : given);
        return true;
    }
    return false;
}

static void note(const char *path, const char *name) {
    int list = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (list < 0) return;
    if (lseek(list, 0, SEEK_END) < LARGEST_LIST) dprintf(list, "%.255s\n", name);
    close(list);
}

void note_refused_name(const struct settings *settings, const char *name) { note(settings->refusals, name); }

static void note_address(const char *path, const struct sockaddr_storage *address) {
    bool six = address->ss_family == AF_INET6;
    const void *host = six ? (const void *)&((const struct sockaddr_in6 *)address)->sin6_addr
                           : (const void *)&((const struct sockaddr_in *)address)->sin_addr;
    char text[INET6_ADDRSTRLEN], line[sizeof text + 16];
    inet_ntop(address->ss_family, host, text, sizeof text);
    snprintf(line, sizeof line, six ? "[%s]:%u" : "%s:%u", text, port_of(address));
    note(path, line);
}

void note_refused_address(const struct settings *settings, const struct sockaddr_storage *address) {
    if (port_of(address) == DNS_PORT) return; /* torch looks its own address up in reverse, and wants no download */
    struct sockaddr_storage asked = *address;
    move_port(settings, &asked, true);
    note_address(settings->refusals, &asked);
}

void note_service(const struct settings *settings, const struct sockaddr_storage *address) {
    note_address(settings->services, address);
}
