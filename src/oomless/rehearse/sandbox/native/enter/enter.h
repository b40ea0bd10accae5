/* The launcher's steps. Each takes its words from the command line, and ends the process if it fails. */
#pragma once

#include <stdbool.h>

_Noreturn void fail(const char *action, const char *subject);
void hand_over(int descriptor, const char *message);

void unshare_user(char **words);
void unshare_mounts(char **words);
void unshare_network(char **words);
void mount_overlay(char **words);
void try_overlay(char **words);
void mount_bind(char **words);
void mount_bind_tree(char **words);
void mount_bind_read_only(char **words);
void make_read_only(char **words);
void mount_tmpfs(char **words);
void mount_shared_memory(char **words);
void mount_terminals(char **words);
void pivot(char **words);

void allow_writes(char **words);
void apply_landlock(char **words);

/* Returns the descriptor on which the supervisor receives the intercepted calls. */
int install_filter(bool files, bool network);
