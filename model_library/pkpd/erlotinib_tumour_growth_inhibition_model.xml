<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="erlotinib_tumour_growth_inhibition_model" name="Erlotinib and tumour growth"
         timeUnits="day" substanceUnits="mg" extentUnits="mg" volumeUnits="L">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          The concentration in one compartment inhibits tumour (tumor) growth by Koch's
          reparametrised model. It suits the lung-cancer data sets. The defaults are placeholders.
        </p>
        <p class="reference">
          Koch G, Walz A, Lahu G, Schropp J (2009). Modeling of tumor growth and anticancer
          effects of combination therapy. J Pharmacokinet Pharmacodyn 36:179-197.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" route="central.drug_amount" outputs="central.drug_amount global.tumour_volume"/>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="L" name="L">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="cm3" name="cm^3">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="-3" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="day" name="d">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg" name="mg">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_day" name="1/d">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_mg_per_day" name="L/mg/d">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="gram" exponent="-1" scale="-3" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfCompartments>
      <compartment id="central" name="Central volume" size="1" units="L" spatialDimensions="3" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="drug" name="Drug in the central compartment" compartment="central" initialAmount="0"
               substanceUnits="mg" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="elimination_rate" name="Elimination rate constant" value="1" units="per_day" constant="true"/>
      <parameter id="critical_volume" name="Volume at which growth turns from exponential to linear" value="1" units="cm3" constant="true"/>
      <parameter id="kappa" name="Potency of the drug" value="1" units="L_per_mg_per_day" constant="true"/>
      <parameter id="lambda" name="Exponential growth rate" value="1" units="per_day" constant="true"/>
      <parameter id="tumour_volume" name="Tumour volume" value="1" units="cm3" constant="false"/>
    </listOfParameters>
    <listOfRules>
      <rateRule variable="tumour_volume">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><minus/>
            <apply><divide/>
              <apply><times/><ci>lambda</ci><ci>critical_volume</ci><ci>tumour_volume</ci></apply>
              <apply><plus/><ci>tumour_volume</ci><ci>critical_volume</ci></apply>
            </apply>
            <apply><times/><ci>kappa</ci><ci>drug</ci><ci>tumour_volume</ci></apply>
          </apply>
        </math>
      </rateRule>
    </listOfRules>
    <listOfReactions>
      <reaction id="elimination" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>central</ci><ci>elimination_rate</ci><ci>drug</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
