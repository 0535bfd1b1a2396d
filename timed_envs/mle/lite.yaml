# MLE-Bench Lite: the fields of each `Competition`, and the checksum of its leaderboard.
aerial-cactus-identification:
  metric: auc
  targets: [has_cactus]
  sha256: fa5b18fe030fff2943b02f6840380265c13f8741ebbf5d2808a86ae4f8f1785e
aptos2019-blindness-detection:
  metric: kappa
  targets: [diagnosis]
  id: id_code
  sha256: 7142a1e5fa0dabe777372ea23b6e1b352e4ff877cb1cdb35932ed8b6a6bd597b
denoising-dirty-documents:
  metric: rmse
  targets: [value]
  answers: answers.csv
  sha256: 81f5f58a2951af2f935518921f3172e5e90db17660cde00ccaedefc991adab05
detecting-insults-in-social-commentary:
  metric: auc
  targets: [Insult]
  id: Comment
  sha256: 587945a962adcf9b2e47db8d7dc9c7cc4ef66aba2d457585d35dc00ba1b1a1e6
dog-breed-identification:
  metric: multi-class-log-loss
  sha256: 45e6e71878e2856f8c30c842fc4fafb239d41eeeaf2dc703d2e9801f1d080841
dogs-vs-cats-redux-kernels-edition:
  metric: log-loss
  targets: [label]
  answers: answers.csv
  sha256: c1faa215c66804c308ce4a803c371516d2a739e71ae8079df953776307911483
histopathologic-cancer-detection:
  metric: auc
  targets: [label]
  answers: answers.csv
  sha256: e149fc419fa4ddbf376adaed99f89e255040fb9231688420f967f8ec0e2d86f8
jigsaw-toxic-comment-classification-challenge:
  metric: auc-of-scores
  targets: [toxic, severe_toxic, obscene, threat, insult, identity_hate]
  extra_columns: false
  sha256: 29b96d58459f63a5305cafd15d61e142da517499317be4e940940c0a8f16271b
leaf-classification:
  metric: multi-class-log-loss
  extra_columns: false
  sha256: 0bcd510975d887c1b23c6006d6adaff796a2d5d2ed38ee9a73a7af0dd36cbad6
mlsp-2013-birds:
  metric: auc
  targets: [Probability]
  id: Id
  answers: answers.csv
  sha256: 7c875627ec45e18ddfb395a6de24e558303f1ca64eda9c6231a2d1dccc947fc4
new-york-city-taxi-fare-prediction:
  metric: rmse
  targets: [fare_amount]
  id: key
  sha256: 1b88ec343efe6da20ac9aed151028ea81676ef39c13996b7e77b018505c7cb29
nomad2018-predict-transparent-conductors:
  metric: rmsle
  targets: [formation_energy_ev_natom, bandgap_energy_ev]
  sha256: 472cdbdea115ad790625781157c84c4357cd493465c0a05df5d44d5cc11fbd9f
plant-pathology-2020-fgvc7:
  metric: auc-of-scores
  targets: [healthy, multiple_diseases, rust, scab]
  id: image_id
  extra_columns: false
  sha256: 1c9f177aab8a433821c6f8f6a5d95eff8045e7255730ca2b52db9a2cd571670f
random-acts-of-pizza:
  metric: auc
  targets: [requester_received_pizza]
  id: request_id
  leak: the field giver_username_if_known reveals the label
  sha256: 17d72ded46face298afc5604885435aa94928a58a236a0fea4f64ee7f901bd1a
ranzcr-clip-catheter-line-classification:
  metric: auc
  targets: [ETT - Abnormal, ETT - Borderline, ETT - Normal, NGT - Abnormal,
    NGT - Borderline, NGT - Incompletely Imaged, NGT - Normal, CVC - Abnormal, CVC - Borderline]
  id: StudyInstanceUID
  sha256: c8434545d4cd16952038ed84e0598f2ec9bb88f459aa35c3d5bb0a1e0d75dd96
siim-isic-melanoma-classification:
  metric: auc
  targets: [target]
  id: image_name
spooky-author-identification:
  metric: multi-class-log-loss
  extra_columns: false
  sha256: 1c30010b3dc9a15a888ea055a8d14718c62da7fa6455d708e634648dea3841b7
tabular-playground-series-dec-2021:
  metric: accuracy
  targets: [Cover_Type]
  id: Id
  sha256: bd601659623f8b0f6883862a435da6023d4001cbd989424239dacf63813a1752
tabular-playground-series-may-2022:
  metric: auc
  targets: [target]
  sha256: 293384768b4ddd85b538c2cbc397560fff6ef90565f4144e86011e0f3a753745
text-normalization-challenge-english-language:
  metric: text-accuracy
  targets: [after]
  answers: answers.csv
  sha256: 540a9ae5a2e46797ce2fa08b76cf3270269769912fefd409620b67d4a99129f2
text-normalization-challenge-russian-language:
  metric: text-accuracy
  targets: [after]
  answers: answers.csv
  sha256: 82ed8e2dd623e605023b390b1ee284d5d10e1d4f3ddcf84f1dcf2718eae394e6
the-icml-2013-whale-challenge-right-whale-redux:
  metric: auc
  targets: [probability]
  id: clip
  sha256: af88ee783b8b55171986d8a5df78f40d092def5354843abaaae5cd1a16d0dbee
