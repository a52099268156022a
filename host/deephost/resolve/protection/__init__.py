"""One rule: nothing that an agent writes is run outside its sandbox, by deephost or by git.

`programs` lists what deephost runs for a config. `rules` is the set of paths that one agent may not change.
`activity` records when agents could write where, so that `trust` can refuse a file that one changed anyway.
`deephost.workspace.protection` adds what git runs, and works out the whole set.
"""
