format: jb-book
root: notebooks/findings
parts:
  - caption: Introduction
    chapters:
      - file: notebooks/primer
  - caption: "Part I: Enzi et al."
    chapters:
      - file: notebooks/enzi_mocks
      - file: notebooks/enzi_evidence
      - file: notebooks/enzi_fits
      - file: notebooks/enzi_bias
      - file: notebooks/enzi_limits
      - file: notebooks/enzi_estimator
      - file: notebooks/enzi_imitation
  - caption: "Part II: Filipp et al."
    chapters:
      - file: notebooks/filipp_lsst
      - file: notebooks/filipp_ratio
      - file: notebooks/filipp_ratio_shifts
      - file: notebooks/filipp_hubble
      - file: notebooks/filipp_posterior
      - file: notebooks/filipp_posterior_shifts
  - caption: "Part III: Beyond the papers"
    chapters:
      - file: notebooks/beyond_shifts
      - file: notebooks/beyond_alarm
      - file: notebooks/beyond_remedy
      - file: notebooks/beyond_compared
      - file: notebooks/beyond_forecast
  - caption: "Part IV: Your data"
    chapters:
      - file: notebooks/your_file
      - file: notebooks/your_lens
      - file: notebooks/your_halo
      - file: notebooks/your_illustris
      - file: notebooks/your_estimator
  - caption: Reference
    chapters:
      - file: book/running
      - file: book/estimators
      - file: book/outputs
      - file: book/subhaloes
      - file: book/halo_outputs
      - file: book/conventions
      - file: book/departures
      - file: book/performance
      - file: book/reference
      - file: book/contributing
      - file: book/bibliography
