"""The names of the files in a record's folder."""

MARKER = "record.json"  # holds the format version
NODES = "nodes"  # one folder a machine, which is also the channel to its probes
THEN = "then"  # the record of the command given to --then
VARIANTS = "second-rehearsals"  # a record for each second rehearsal, by what it changed
COMPARED = "compared"  # a folder for each SPEC of `oomless compare`
LOCK = ".lock"  # machines that share the folder take turns to clear it and to write its report
OUTPUT = "output.log"
REPORTS = ("report.json", "report.html")
SPARE_REPORT = "oomless-{}"  # where a file of the user's has a report's name
PLAN = "plan.toml"
OTHER_PLANS = "option-{}.toml"  # of the other options that fit
