command: [sh, -c, 'echo started >> "$DATA/log"; echo started >> "$WORK/log"; exec sleep 1000000']
volumes:
  DATA: {volume: db, size: 64Mi} # made or grown as needed, and kept
  WORK: {scratch: 16Mi} # destroyed when the workload is removed
