# Ops have no effects, so two that do the same to the same operands are one.
rule merge_duplicates: exact
  v let older = twin(v) if older != none => older
