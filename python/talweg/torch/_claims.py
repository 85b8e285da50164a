"""Which keys of a parameter group are Talweg's options.

PyTorch lets users keep anything in a group, under names such as "warmup_steps". So a key counts
only if it was an argument of the optimizer, or the group lists it under "talweg".
"""

from collections.abc import Collection, Mapping
from typing import Any

from .._errors import InvalidError, warn

CLAIMS = "talweg"

Group = dict[str, Any]


class Claims:
    def __init__(self, options: Collection[str], arguments: Collection[str]) -> None:
        self._options, self._arguments = frozenset(options), frozenset(arguments)
        self._unnamed = self._options - self._arguments
        self._mentioned: set[str] = set()

    def _listed(self, group: Mapping[str, Any]) -> set[str]:
        names = group.get(CLAIMS, ())
        if not isinstance(names, list | tuple) or not self._options.issuperset(names):
            raise InvalidError(
                f'a group\'s "{CLAIMS}" cannot be {names!r}; list the keys of the group that are '
                'Talweg\'s options, as in ["clip_value"]'
            )
        return set(names)

    def _users_own(self, group: Mapping[str, Any]) -> frozenset[str]:
        return self._unnamed.intersection(group) - self._listed(group)

    def options_in(self, group: Mapping[str, Any]) -> Group:
        own = self._users_own(group)
        if CLAIMS not in group:
            for key in sorted(own - self._mentioned):
                self._mentioned.add(key)
                warn(
                    f'the key "{key}" of a parameter group is taken for your own, and has no '
                    f'effect; add "{CLAIMS}": ["{key}"] to the group to make it Talweg\'s option, '
                    f'or "{CLAIMS}": [] to confirm that it is yours',
                    UserWarning,
                )
        return {key: group[key] for key in group if key in self._options and key not in own}

    def marked(self, group: Group) -> Group:
        """The group as it is saved: with the list, unless every option's name in it counts."""
        own = self._users_own(group)
        if not own and CLAIMS not in group:
            return group
        return {**group, CLAIMS: sorted(self._options.intersection(group) - own)}

    def adopt(self, loaded: Group, before: Mapping[str, Any], ran_here: bool) -> None:
        """Completes a loaded group from the one that it replaces.

        Without a list, the names in a group that Talweg saved all counted in its run. `ran_here`
        says that the state looks like that of such a run.
        """
        names = self._listed(loaded)
        if CLAIMS not in loaded:
            names = set(self._unnamed.intersection(loaded))
            disputed = names & self._users_own(before)
            if CLAIMS in before or not ran_here:
                names -= disputed
            elif disputed:
                warn(
                    f"the loaded {sorted(disputed)} count as Talweg's options, as in a run that "
                    f'Talweg saved; if they are your own keys, give the group "{CLAIMS}": []',
                    UserWarning,
                )
        names |= self._listed(before)
        loaded.update({key: value for key, value in before.items() if key not in loaded})
        if names:
            loaded[CLAIMS] = sorted(names)
