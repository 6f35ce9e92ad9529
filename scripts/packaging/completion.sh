# shellcheck shell=bash
# Completion for bash. It reads the program's own --help, so that the two cannot differ.

_diemux() {
  local program=$1 word=$2 previous=$3 path=() help commands words typed
  for typed in "${COMP_WORDS[@]:1:COMP_CWORD-1}" ""; do
    help=$("$program" "${path[@]}" --help 2>/dev/null) || return
    commands=$(sed -n '/^Subcommands/I,$s/^  \([a-z-]\+\).*/\1/p' <<<"$help")
    [[ $typed && $'\n'$commands$'\n' == *$'\n'"$typed"$'\n'* ]] || break
    path+=("$typed")
  done
  if [[ $word == -* ]]; then
    words=$(sed -n 's/^  \(-.,\)\?\(--[a-z0-9-]\+\).*/\2/p' <<<"$help")
  elif [[ $previous == --* ]]; then
    words=$(grep -F -- "  $previous TEXT:{" <<<"$help" | sed 's/[^{]*{\([^}]*\)}.*/\1/; s/,/ /g')
  else
    words=$commands
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _diemux diemux
