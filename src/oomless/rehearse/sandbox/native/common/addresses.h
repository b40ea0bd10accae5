/* Which network addresses a job may reach, and the list of those it was refused. */
#pragma once

#include "settings.h"

#include <sys/socket.h>

/* True for loopback, bar name servers and proxies there, and for all that is not an Internet address. */
bool stays_local(const struct settings *settings, const struct sockaddr_storage *address);
unsigned port_of(const struct sockaddr_storage *address);
void note_refused_name(const struct settings *settings, const char *name);
void note_refused_address(const struct settings *settings, const struct sockaddr_storage *address);

/* Notes that the job connected to a server on this machine that is not its own. */
void note_service(const struct settings *settings, const struct sockaddr_storage *address);

/* Changes a port at which ranks meet to the rehearsal's own, or back. Tells whether it is such a port. */
bool move_port(const struct settings *settings, struct sockaddr_storage *address, bool back);
