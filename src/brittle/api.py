"""The commands as Python functions. `make pages` writes their signatures into api.pyi, for editors."""

from brittle.commands import entry
from brittle.settings.signature import twin

audit = twin(entry.audit)
harden = twin(entry.harden)
byzantine = twin(entry.byzantine)
detect = twin(entry.detect)
reproduce = twin(entry.reproduce)
evaluate = twin(entry.evaluate)
train = twin(entry.train)
record = twin(entry.record)
clone = twin(entry.clone)
write_report = twin(entry.write_report)
replay = twin(entry.replay)
compare = twin(entry.compare)
load_agent = twin(entry.load_agent)
