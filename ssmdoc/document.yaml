schemaVersion: "2.2"
description: Removes the routes that Calico's BIRD has put on a departing Kubernetes node.
parameters:
  Url:
    type: String
    description: Where to download route-purge from. Unused if the nodes have it already.
    default: ""
    allowedPattern: '^((https://|http://127\.0\.0\.1:)[A-Za-z0-9._~:/?&=%+-]+)?$'
  PauseBird:
    type: String
    description: Whether to stop BIRD from putting the routes back. Only for an instance that will be destroyed.
    default: "false"
    allowedPattern: '^(true|false)$'
  TimeoutSeconds:
    type: String
    description: How long the download, and then the purge, may take.
    default: "60"
    allowedPattern: '^([5-9]|[1-9][0-9]{1,5})$'
mainSteps:
  - action: aws:runShellScript
    name: purge
    inputs:
      timeoutSeconds: "{{ TimeoutSeconds }}"
      runCommand:
        # The deploy fills these in. They are not parameters, so that no caller can choose what runs.
        - "binary='@PATH@' digests='@DIGESTS@'"
        - |
          set -eu
          timeout='{{ TimeoutSeconds }}'
          if [ -z "$binary" ]; then
            url='{{ Url }}'
            if [ "${#url}" -gt 8192 ]; then
              echo 'the URL is longer than 8192 characters' >&2
              exit 64
            fi
            # The agent runs this script from its own directory, so unlike /tmp that is never noexec.
            dir=$(mktemp -d "$(dirname "$0")/route-purge.XXXXXX")
            trap 'rm -rf "$dir"' EXIT
            binary=$dir/route-purge
            # The URL goes through a pipe, to keep it out of the process list.
            if command -v curl >/dev/null; then
              echo "url = \"$url\"" | curl --disable --config - --fail --silent --show-error --retry 3 --max-time "$timeout" --output "$binary"
            else
              echo "$url" | wget --quiet --input-file=- --tries=3 --timeout="$timeout" --output-document="$binary"
            fi || { echo 'route-purge could not be downloaded' >&2; exit 69; }
            sum=$(sha256sum <"$binary")
            case " $digests " in
              *" ${sum%% *} "*) ;;
              *) echo 'the download does not have the expected SHA-256' >&2; exit 65 ;;
            esac
            chmod 700 "$binary"
          fi
          "$binary" --timeout "$timeout"s --pause-bird='{{ PauseBird }}'
